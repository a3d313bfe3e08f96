"""A quick form of the rehearsal: pkgs/hip.nix names the package of each ROCm header that our extensions include.

Debian keeps all of ROCm's headers in one folder. nixpkgs has a store path for each package.
"""

import json
import re

import pytest

from dev.setup import gguf_plugin, hip, locked
from dev.setup.workspace import ROOT, run
from vllm_gfx_kernels import build

# A folder of headers, and the package that has it in nixpkgs.
OWNERS = {name: name for name in locked.ROCM_PACKAGES} | {
    "hip": "clr",
    "rocm-core": "clr",
    "hsa": "rocm-runtime",
    "thrust": "rocthrust",
}


@pytest.fixture(scope="module")
def named(nix):
    packages = "; ".join(f'{name} = "/{name}"' for name in locked.ROCM_PACKAGES)
    flags = nix.evaluate(f"""(import {json.dumps(str(ROOT / "pkgs/hip.nix"))} {{
        lib.getInclude = package: package;
        rocmPackages = {{ {packages}; }};
    }}).HIPFLAGS""")
    return set(re.findall(r"(?:-isystem |--rocm-path=)/([\w-]+)", flags))


def needed(source, flags):
    """The packages of the headers that a source includes, for the host or for the GPU."""
    sides = ("--cuda-host-only", "--cuda-device-only")
    listed = "".join(run(*hip.toolchain().command("gfx906"), side, *flags, "-M", source) for side in sides)
    return {OWNERS[folder] for folder in re.findall(r"/include/([\w-]+)/", listed) if folder in OWNERS}


@pytest.mark.parametrize("kernel", build.sources())
def test_our_extension(named, kernel):
    assert {"clr", "rocthrust"} <= needed(build.sources()[kernel], build.flags()) <= named


def test_the_gguf_plugins(named):
    recipe = gguf_plugin.recipe()
    assert {"clr", "rocthrust"} <= needed(gguf_plugin.csrc() / recipe["KERNELS"], recipe["FLAGS"]) <= named


def test_no_recipe_calls_the_compiler_in_a_way_of_its_own():
    recipes = [file for folder in ("checks", "overlays", "pkgs") for file in (ROOT / folder).rglob("*.nix")]
    assert [file.name for file in recipes if re.search("llvm/bin|--rocm-path", file.read_text())] == [
        "hip.nix"
    ]
