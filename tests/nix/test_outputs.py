"""The flake, evaluated against a nixpkgs checkout. Nothing is built."""

from contextlib import nullcontext

import pytest

from dev.setup.workspace import PINS, Failure
from nix.local_triton import with_local_triton
from vllm_gfx_hardware import targets

EVERY = set(targets.table())
GPUS = EVERY - {"cpu"}


@pytest.fixture(scope="module")
def outputs(evaluate, tmp_path_factory):
    """Triton's repositories do not exist for this copy, so no output here may fetch them."""
    folder = tmp_path_factory.mktemp("outputs")
    return evaluate(
        f'let flake = flakeAt "{with_local_triton(folder)}";'
        + """
          paths = lib.mapAttrs (_: drv: drv.drvPath);
          of = name: flake.${name}.x86_64-linux;
        in {
          packages = paths (of "packages");
          shells = paths (of "devShells");
          checks = paths (of "checks");
          cards = paths (of "legacyPackages").cardChecks;
          legacy = lib.attrNames (of "legacyPackages");
          apps = lib.mapAttrs (_: app: app.program) (of "apps");
        }"""
    )


@pytest.mark.parametrize("target", sorted(EVERY))
def test_a_target_has_every_output(outputs, target):
    assert f"vllm-{target}" in outputs["packages"]
    assert f"vllm-{target}-source" in set(outputs["legacy"]) - set(outputs["packages"])
    assert f"image-{target}" in outputs["packages"]
    assert {target, f"bench-{target}", f"hack-{target}"} <= set(outputs["shells"])
    assert {f"serve-{target}", f"preflight-{target}"} <= set(outputs["apps"])
    assert f"series-{target}" in outputs["checks"]
    on_a_card = [
        f"check-{target}" in outputs["apps"],
        target in outputs["cards"],
        f"audit-{target}" in outputs["checks"],
    ]
    assert on_a_card == [target in GPUS] * 3


def test_the_outputs_of_no_one_target(outputs):
    assert outputs["shells"]["default"] == outputs["shells"]["gfx906"]
    assert {"vllm", "vllm-gfx"} <= set(outputs["packages"])
    assert {"preflight", "serve", "update"} <= set(outputs["apps"])
    assert {"lint", "unit", "nix-unit", "regressions", "execute-gfx906", "smoke-serve-cpu"} <= set(
        outputs["checks"]
    )
    assert not set(outputs["cards"].values()) & set(outputs["checks"].values())


def test_the_cached_profile_keeps_nixpkgs_derivations(evaluate):
    paths = evaluate("""
        let
          libraries = [ "clr" "rocblas" "hipblas" "hipblaslt" "miopen" "rccl" "aotriton"
            "rocsolver" "rocsparse" "rocrand" "rocfft" "rocm-runtime" "rocm-comgr" ];
          paths = rocm: python: map (drv: drv.drvPath) (lib.attrVals libraries rocm
            ++ lib.attrVals [ "torch" "torchvision" "amdsmi" ] python);
          ours = made: paths made.rocmPackages made;
          overlaid = pkgs.extend flake.overlays.default;
        in {
          nixpkgs = paths pkgs.pkgsRocm.rocmPackages pkgs.pkgsRocm.python3Packages;
          stack = ours (stack { targets = [ "gfx906" "gfx942" ]; });
          overlay = ours overlaid.vllmGfx;
          source = ours (stack { targets = [ "gfx906" ]; profile = "source"; });
        }""")
    assert paths["stack"] == paths["overlay"] == paths["nixpkgs"] != paths["source"]


def test_preflight_watches_the_torch_of_the_build_and_the_aotriton_of_that_torch(evaluate):
    script, watched, needs = evaluate("""
        let made = stack { targets = [ "gfx906" ]; }; in [
          made.preflight.text
          ([ made.serve.drvPath made.torch.drvPath ]
            ++ lib.attrNames (builtins.getContext made.torch.AOTRITON_INSTALLED_PREFIX))
          (builtins.getContext made.preflight.text)
        ]""")
    assert [needs[recipe] for recipe in watched if recipe in script] == [{"path": True}] * 3


def test_the_source_profile_narrows_torch_and_its_companions(evaluate):
    found = evaluate("""
        let made = stack { targets = [ "gfx1030" "gfx1151" ]; profile = "source"; }; in {
          built = made.torch.gpuTargetString;
          torches = lib.unique (map (drv: drv.drvPath) ([ made.torch ] ++ lib.filter
            (drv: drv.pname or "" == "torch")
            (lib.concatMap (drv: drv.propagatedBuildInputs) [ made.torchvision ])));
        }""")
    assert found["built"] == "gfx1030;gfx1151"
    assert len(found["torches"]) == 1


def test_order_repeats_and_case_give_one_derivation(evaluate):
    first, second, other = evaluate("""
        map (targets: (stack { inherit targets; }).serve.drvPath)
          [ [ "gfx906" "gfx1151" ] [ "GFX1151" "gfx906" "gfx1151" ] [ "gfx906" ] ]""")
    assert first == second != other


def test_the_manifest_and_aiter(evaluate):
    mi50, mi300, mixed = evaluate("""
        map (targets: (stack { inherit targets; }).manifest.content) [ "gfx906" "gfx942" "cpu,gfx1100" ]""")
    assert mi50["targets"] == ["gfx906"]
    assert mi50["versions"]["vllm"] == PINS["vllm"]["version"]
    assert mi50["versions"]["vllm-gguf-plugin"] == PINS["vllm-gguf-plugin"]["version"]
    assert mi50["versions"]["triton"].startswith("3.8.")
    assert "fp16-default" in [patch["name"] for patch in mi50["patches"]]
    assert set(mi300["versions"]) - set(mi50["versions"]) == {"flydsl"}
    assert mixed["targets"] == ["cpu", "gfx1100"]


@pytest.mark.parametrize(("version", "warns"), [(PINS["torch"]["version"], False), ("2.15.0", True)])
def test_a_torch_that_was_not_checked_is_warned_of(evaluate, version, warns):
    made = f"""((stack {{ targets = [ "gfx906" ]; }}).overrideScope (_: _: {{
        platform.python3Packages.torch.version = "{version}";
    }})).torch.version"""
    with pytest.raises(Failure, match=f"this nixpkgs has {version}") if warns else nullcontext():
        assert evaluate(made, "--option", "abort-on-warn", "true") == version


@pytest.mark.parametrize(
    ("argument", "message"),
    [('profile = "fast";', "profile must be one of"), ('extraGroups = [ "rays" ];', "must be one of")],
)
def test_a_wrong_argument_names_what_is_allowed(evaluate, argument, message):
    with pytest.raises(Failure, match=message):
        evaluate(f'(stack {{ targets = [ "cpu" ]; {argument} }}).package.drvPath')


def test_a_new_gpu_is_one_entry(evaluate, checkout):
    table = checkout / "src/vllm_gfx_hardware/targets.toml"
    entry = table.read_text().partition("[targets.gfx1030]")[2].partition("\n\n")[0]
    table.write_text(f"{table.read_text()}\n[targets.gfx1039]{entry}\n")
    twin, new = evaluate(f"""
        let
          made = flakeAt "{checkout}";
          kinds = [ "packages" "apps" "devShells" "checks" ];
          names = lib.concatMap (kind: lib.attrNames made.${{kind}}.x86_64-linux) kinds;
          of = target: {{
            outputs = map (lib.replaceStrings [ target ] [ "" ]) (lib.filter (lib.hasInfix target) names);
            built = removeAttrs made.packages.x86_64-linux."vllm-${{target}}".manifest.content [ "targets" ];
            evaluates = lib.isString made.apps.x86_64-linux."serve-${{target}}".program;
          }};
        in map of [ "gfx1030" "gfx1039" ]""")
    assert str(new).replace("gfx1039", "gfx1030") == str(twin)
    assert "serve-" in new["outputs"]
