"""mkStack with the user's own vLLM, patches and Python packages."""

import hashlib
import json
import subprocess
from functools import partial

import pytest

from dev.setup import series
from dev.setup.workspace import PINS, ROOT, Failure

FILES = ("CMakeLists.txt", "csrc/a.cu", "vllm/a.py", "README.md", "vllm/_C.abi3.so")
MEMBERS = """made: {
    kernels = made.kernels.drvPath; vllm = made.vllm.drvPath; manifest = made.manifest.content;
    wheel = made.vllm.VLLM_VERSION_OVERRIDE;
}"""


def fork(folder, changed=None):
    for name in FILES:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("new\n" if name == changed else "old\n")
    return f"(/. + {json.dumps(str(folder))})"


def stacks(evaluate, *arguments):
    made = " ".join(f'(stack {{ targets = "gfx906"; {each} }})' for each in arguments)
    return evaluate(f"map ({MEMBERS}) [ {made} ]")


def test_the_kernels_and_the_manifest_follow_a_fork(evaluate, tmp_path):
    changes = (None, "csrc/a.cu", "vllm/a.py", "vllm/_C.abi3.so")
    given = [f"vllmSrc = {fork(tmp_path / str(index), name)};" for index, name in enumerate(changes)]
    commit = f'vllmSrc = {{ outPath = {fork(tmp_path / "input")}; rev = "abc"; version = "0.99.0"; }};'
    pinned, base, kernel, python, built, named = stacks(evaluate, "", *given, commit)
    assert len({each["kernels"] for each in (pinned, base, kernel)}) == 3
    assert (python["kernels"], built) == (base["kernels"], base) and python["vllm"] != base["vllm"]
    assert "vllm_source" not in pinned["manifest"]
    version = f"{PINS['vllm']['version']}+src.{base['manifest']['vllm_source']['digest']}"
    assert base["manifest"]["versions"]["vllm"] == version != python["manifest"]["versions"]["vllm"]
    assert base["wheel"].startswith(f"{version}.rocm") and named["wheel"].startswith("0.99.0+rocm")
    assert named["manifest"]["vllm_source"]["rev"] == "abc"


def test_an_overridden_source_is_followed_too(evaluate, tmp_path):
    replaced = f"it.overrideScope (_: _: {{ source = {fork(tmp_path)}; }})"
    pinned, own = evaluate(
        f'let it = stack {{ targets = "gfx906"; }}; in map ({MEMBERS}) [ it ({replaced}) ]'
    )
    assert own["kernels"] != pinned["kernels"]
    assert own["manifest"]["patches"] == [] and "+src." in own["manifest"]["versions"]["vllm"]


def test_our_patches_can_be_left_out(evaluate):
    first, *rest = [patch.name for patch in series.select(["gfx906"])]
    fewer, none = stacks(
        evaluate, f'withoutPatches = [ "{first}" ];', "withoutPatches = flake.lib.patchNames;"
    )
    assert [patch["name"] for patch in fewer["manifest"]["patches"]] == rest
    assert none["manifest"]["patches"] == []
    with pytest.raises(Failure, match=f"(?s)withoutPatches must be one of.*{first}"):
        stacks(evaluate, 'withoutPatches = [ "misspelt" ];')


def test_an_extra_patch_goes_to_the_builds_of_its_targets(evaluate):
    greeting = ROOT / "templates/default/greeting.patch"
    found = evaluate(f"""
        map (targets: (lib.last (stack {{
          inherit targets;
          extraPatches = [ {{ patch = {greeting}; targets = [ {{ matrix = "none"; }} ]; }} ];
        }}).manifest.content.patches)) [ "gfx906 gfx942" "gfx942" ]""")
    assert (found[0]["name"], found[0]["targets"]) == ("greeting.patch", ["gfx906"])
    assert found[1]["name"] == series.select(["gfx942"])[-1].name


def test_a_python_patch_from_diff_recompiles_nothing(evaluate, tmp_path):
    fork(tmp_path / "orig")
    given = []
    for name, changed in (("python", "vllm/a.py"), ("kernel", "csrc/a.cu")):
        fork(tmp_path / name, changed)
        with (tmp_path / f"{name}.diff").open("w") as file:
            subprocess.run(["diff", "-ru", "orig", name], cwd=tmp_path, stdout=file)
        given.append(f"extraPatches = [ {tmp_path}/{name}.diff ];")
    plain, python, kernel = stacks(evaluate, "", *given)
    assert plain["kernels"] == python["kernels"] != kernel["kernels"] and plain["vllm"] != python["vllm"]


def test_a_python_patch_that_a_derivation_brings_recompiles_nothing(evaluate, tmp_path):
    """It stands for fetchpatch. Its output is put in the store first, so its builder never runs."""
    (diff := tmp_path / "pull.diff").write_text(
        "--- old/x/vllm/a.py\n+++ new/x/vllm/a.py\n@@ -1 +1 @@\n-a\n+b\n"
    )
    brought = f"""builtins.seq (builtins.path {{ path = {diff}; recursive = false; }}) (derivation {{
        name = "{diff.name}"; system = "x86_64-linux"; builder = "none";
        outputHashAlgo = "sha256"; outputHash = "{hashlib.sha256(diff.read_bytes()).hexdigest()}";
    }})"""
    plain, patched = stacks(partial(evaluate, may_build=True), "", f"extraPatches = [ ({brought}) ];")
    assert plain["kernels"] == patched["kernels"] and plain["vllm"] != patched["vllm"]


def test_an_extra_package_comes_last_and_brings_no_second_torch(evaluate):
    found = evaluate("""
        let
          made = stack { targets = "gfx906"; extraPythonPackages = ps: [ ps.peft ps.triton ]; };
          ps = made.platform.python3Packages;
        in lib.mapAttrs (_: toString) {
          inherit (ps) peft accelerate transformers triton;
          ours = made.wheels.engine;
          script = made.package.buildCommand;
        }""")
    layers = found.pop("script").rpartition("for layer in ")[2].partition(";")[0].split()
    assert layers.index(found["ours"]) < layers.index(found["peft"]) < layers.index(found["accelerate"])
    assert not {found["transformers"], found["triton"]} & set(layers)
