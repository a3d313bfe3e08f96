import json

from dev.setup.workspace import ROOT


def test_the_flake_names_the_locked_revision_so_that_an_update_cannot_move_it(nix):
    nixpkgs = json.loads((ROOT / "flake.lock").read_text())["nodes"]["nixpkgs"]
    flake = f"(import {json.dumps(str(ROOT / 'flake.nix'))})"
    named = nix.evaluate(f"builtins.parseFlakeRef {flake}.inputs.nixpkgs.url")
    assert named == nixpkgs["original"]
    assert named["rev"] == nixpkgs["locked"]["rev"]
