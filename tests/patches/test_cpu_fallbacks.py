"""The functions that stand in for Triton's kernels on the CPU engine."""

import ast
import runpy

import pytest
import torch

from dev.setup import source

PATCH = "cpu-triton-fallbacks"
FALLBACKS = "vllm/utils/cpu_triton_utils.py"


def parameters(file, name):
    [function] = [node for node in ast.walk(ast.parse(file.read_text())) if getattr(node, "name", "") == name]
    return [argument.arg for argument in function.args.args]


def mismatched(tree):
    """The kernels whose fallback cannot be called with their arguments, passed by position."""
    [table] = [
        node.args[0]
        for node in ast.walk(ast.parse((tree / "vllm/platforms/cpu.py").read_text()))
        if isinstance(node, ast.Call) and getattr(node.func, "id", "") == "register_kernels"
    ]
    for key, fallback in zip(table.keys, table.values, strict=True):
        *modules, kernel = [part for part in key.value.split(".") if part.islower()]
        wanted = parameters(tree.joinpath(*modules).with_suffix(".py"), kernel)
        taken = parameters(tree / FALLBACKS, fallback.attr)
        moved = [name for name in wanted if name in taken and taken.index(name) != wanted.index(name)]
        if moved or len(taken) < len(wanted):
            yield key.value


def test_each_fallback_takes_its_kernels_arguments():
    assert list(mismatched(source.patched(["cpu"]))) == []


def test_without_the_patch_the_slot_mapping_does_not():
    [kernel] = mismatched(source.patched(["cpu"], without=[PATCH]))
    assert "SlotMapping" in kernel


@pytest.mark.parametrize(
    ("values", "expected"), [([0.5, 9.0, 0.0], [0.5, 0.5, 1.0, 1.0, 1.0]), ([40, 9, 0], [40, 40, 1, 1, 1])]
)
def test_sampling_parameters_of_any_type_are_expanded_to_tokens(values, expected):
    expand = runpy.run_path(str(source.patched(["cpu"]) / FALLBACKS))["_expand_kernel_impl"]
    given = torch.tensor(values)
    out = given.new_zeros(5)
    expand(out, given, torch.tensor([2, 2, 5], dtype=torch.int32), 0, 1)
    assert out.tolist() == expected
