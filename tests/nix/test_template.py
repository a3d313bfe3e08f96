import json

from dev.setup import source
from dev.setup.workspace import run


def test_a_project_made_from_the_template_evaluates(nix, evaluate, checkout, tmp_path):
    project = tmp_path / "project"
    project.mkdir()
    run(nix.program, "flake", "init", "--template", f"path:{checkout}", env=nix.variables, cwd=project)
    manifest, paths = evaluate(f"""
        let
          made = flakeWith {{ vllm-gfx = flake // {{ inherit inputs; }}; }} {json.dumps(str(project))};
          outputs = lib.concatMap (name: lib.attrValues made.${{name}}.x86_64-linux)
            [ "packages" "devShells" "checks" ];
        in [ made.packages.x86_64-linux.vllm.manifest.content (map (drv: drv.drvPath) outputs) ]""")
    assert manifest["targets"] == ["gfx1151", "gfx906"]
    assert manifest["patches"][-1]["name"] == "greeting.patch"
    assert len(set(paths)) == 5
    patched = source.patched(manifest["targets"])
    run("patch", "-p1", "--fuzz=0", "--dry-run", "-i", project / "greeting.patch", cwd=patched)
