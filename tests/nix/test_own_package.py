"""The manual's example of a package that is built against the stack."""

import re

from dev.setup.workspace import ROOT


def example(folder):
    """Its text, for a project in `folder`."""
    (folder / "my_kernels.py").write_text("import torch, triton\n")
    (folder / "setup.py").write_text(
        "import os, setuptools, torch, triton\n"
        "assert os.access(os.environ['HIPCXX'], os.X_OK) and triton.__version__.startswith('3.8')\n"
        "setuptools.setup(name='my-kernels', version='1.0', py_modules=['my_kernels'])\n"
    )
    page = (ROOT / "docs/flake.md").read_text()
    return re.search(r"(?s)<!-- example: own package -->\n```nix\n(.*?)```", page)[1].replace(
        "./my-kernels", str(folder)
    )


def test_it_is_built_with_the_stacks_torch_and_triton_and_is_in_the_engine(evaluate, tmp_path):
    text = example(tmp_path).removesuffix("pkgs'.vllmGfx.package\n")
    engine, mine, built_with, wanted = evaluate(f"""let vllm-gfx = flake; in {text} [
        pkgs'.vllmGfx.package.buildCommand "${{my-kernels}}" my-kernels.installPhase
        (with stack {{ targets = "gfx906"; }}; [ "${{torch}}" "${{triton}}" ])
    ]""")
    assert mine in engine
    assert [path in built_with and path in engine for path in wanted] == [True, True]
