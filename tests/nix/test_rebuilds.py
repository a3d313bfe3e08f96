"""What a change to the project rebuilds."""

import json

import pytest

from dev.setup import series

PATCHES = "pkgs/vllm/patches"


@pytest.mark.parametrize(
    ("target", "changed", "rebuilt"),
    [
        ("gfx906", ["README.md", "docs/flake.md"], set()),
        ("gfx906", ["src/vllm_gfx/cli.py"], {"package", "serve"}),
        ("gfx906", ["kernels/vllm_gfx_kernels/quantized/many.h"], {"gfxExtension", "package", "serve"}),
        ("gfx906", ["pkgs/gguf/1-iq3-s-grid.patch"], {"ggufExtension", "package", "serve"}),
        ("gfx942", [f"{PATCHES}/dot-gemm.patch"], set()),
        ("gfx906", [f"{PATCHES}/fp16-default.patch"], {"vllm", "package", "serve"}),
    ],
    ids=[
        "docs",
        "launcher",
        "a kernel",
        "the GGUF plugin's kernels",
        "another target's patch",
        "a Python patch",
    ],
)
def test_a_change_rebuilds_only_what_it_must(evaluate, checkout, target, changed, rebuilt):
    for path in changed:
        (checkout / path).write_text((checkout / path).read_text() + "\n")
    before, after = evaluate(f"""
        map (each: lib.genAttrs [ "kernels" "gfxExtension" "ggufExtension" "vllm" "package" "serve" ]
          (name: (each.lib.mkStack {{ inherit pkgs; targets = [ "{target}" ]; }}).${{name}}.drvPath))
          [ flake (flakeAt {json.dumps(str(checkout))}) ]""")
    assert {name for name in before if before[name] != after[name]} == rebuilt


@pytest.mark.parametrize(
    ("changed", "reruns"),
    [("docs/flake.md", False), ("kernels/vllm_gfx_kernels/device.h", True)],
)
def test_only_a_change_to_the_source_reruns_an_audit(evaluate, checkout, changed, reruns):
    (checkout / changed).write_text((checkout / changed).read_text() + "\n")
    flakes = f"[ flake (flakeAt {json.dumps(str(checkout))}) ]"
    before, after = evaluate(f"map (each: each.checks.x86_64-linux.audit-gfx906.drvPath) {flakes}")
    assert (before != after) == reruns


def test_the_manifest_tells_builds_apart_by_their_patches(evaluate):
    patches = series.select(["gfx906"])
    listed = evaluate(
        '(flake.lib.mkStack { inherit pkgs; targets = [ "gfx906" ]; }).manifest.content.patches'
    )
    assert listed == [{"name": each.name, "sha256": each.sha256, "targets": ["gfx906"]} for each in patches]
