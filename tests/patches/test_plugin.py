"""vLLM finds our platform plugin, and still has everything that our classes override."""

import importlib
import inspect
import re
import subprocess
import sys

import pytest

from dev.fake_gpu import rocm_platform, triton_offline
from dev.setup import series, source
from dev.setup.workspace import ROOT
from vllm_gfx_hardware import choice

OURS = [*(ROOT / "src/vllm_gfx/engine").rglob("*.py"), *(ROOT / "kernels/vllm_gfx_kernels").rglob("*.py")]
DUNDER = re.compile(r"__\w+__|_abc_impl")


def platform(with_kernels=True):
    if not with_kernels:
        sys.modules["vllm_gfx_kernels"] = None
    from vllm.platforms import current_platform

    return type(current_platform).__name__


def test_a_list_of_plugins_does_not_leave_ours_out():
    tree, env = source.patched(["gfx906"]), {"VLLM_PLUGINS": "lora_filesystem_resolver"}
    assert rocm_platform.run(tree, "gfx906", platform, env=env) == "GfxPlatform"


@pytest.mark.parametrize(("with_kernels", "expected"), [(True, "GfxPlatform"), (False, "RocmPlatform")])
def test_stock_vllm_gets_the_platform_only_beside_our_kernels(with_kernels, expected):
    assert rocm_platform.run(source.sdist(), "gfx942", platform, with_kernels) == expected


def subclasses():
    """Our classes that derive from one of vLLM's."""
    for file in OURS:
        if re.search(r"(?m)^from vllm[. ]", text := file.read_text()) and "\nclass " in text:
            parts = file.relative_to(ROOT).with_suffix("").parts[1:]
            module = importlib.import_module(".".join(parts).removesuffix(".__init__"))
            for _, each in inspect.getmembers(module, inspect.isclass):
                if each.__module__ == module.__name__ and any(map(is_vllms, each.__mro__)):
                    yield each


def is_vllms(kind):
    return kind.__module__.startswith("vllm.")


def parameters(member):
    """How many it has, or None for a value and for a function that takes anything."""
    function = getattr(member, "__func__", member)
    found = inspect.signature(function).parameters.values() if inspect.isfunction(function) else None
    if found is None or any(each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD) for each in found):
        return None
    return sum(each.name not in ("self", "cls") for each in found)


def stale(ours, is_used):
    """What the class defines in vain, or with other parameters than vLLM passes."""
    for name, member in vars(ours).items():
        if DUNDER.fullmatch(name):
            continue
        theirs = [vars(base)[name] for base in ours.__mro__ if is_vllms(base) and name in vars(base)]
        if not theirs and not is_used(name):
            yield f"{ours.__name__}.{name} overrides nothing"
        elif (
            theirs
            and None not in (both := [parameters(member), parameters(theirs[0])])
            and both[0] != both[1]
        ):
            yield f"{ours.__name__}.{name} takes {both[0]} arguments, and vLLM's takes {both[1]}"


def is_looked_up_by_vllm(name):
    """As with getattr, on a class that need not have it."""
    return not subprocess.call(["grep", "-rqF", "--include=*.py", f'"{name}"', source.sdist() / "vllm"])


def stale_overrides():
    code = "".join(file.read_text() for file in (*OURS, *(patch.diff for patch in series.load())))

    def is_used(name):
        return re.search(rf'((?<!super\(\))\.|"){name}\b', code) or is_looked_up_by_vllm(name)

    triton_offline.install("gfx906")
    classes = list(subclasses())
    found = [text for each in classes for text in stale(each, is_used)]

    from vllm.platforms.rocm import RocmPlatform

    from vllm_gfx.engine.platform import GfxPlatform

    RocmPlatform.get_valid_backends = classmethod(lambda cls, capability: None)
    del RocmPlatform.__base__.register_triton_kernel_overrides
    return [each.__name__ for each in classes], found, sorted(stale(GfxPlatform, is_used))


def test_vllm_has_all_that_our_classes_override():
    classes, found, after_a_release = rocm_platform.run(source.patched(["gfx906"]), "gfx906", stale_overrides)
    assert {"GfxPlatform", "GfxMoERunner", "TritonBackend", "GfxIntegerExperts", "Connector"} <= set(classes)
    assert not found, "\n".join(found)
    assert [text.split(" takes ")[0] for text in after_a_release] == [
        "GfxPlatform.get_valid_backends",
        "GfxPlatform.register_triton_kernel_overrides overrides nothing",
    ]


def registered_classes():
    triton_offline.install("gfx906")
    from vllm.lora.layers.fused_moe import FusedMoEWithLoRA
    from vllm.model_executor.layers.fused_moe import MoERunner
    from vllm.platforms import current_platform

    for _ in range(2):  # One process may start several engines.
        current_platform.register_triton_kernel_overrides()
    a_models_own = type("Own", (MoERunner,), {})
    runners = [each.__new__(each) for each in (MoERunner, a_models_own)]
    return {
        "runners": [type(each).__name__ for each in runners],
        "take LoRA": [FusedMoEWithLoRA.can_replace_layer(each, None, ["w1", "w3"]) for each in (*runners, 0)],
    }


def test_the_registered_classes_take_nothing_from_vllms():
    assert rocm_platform.run(source.patched(["gfx906"]), "gfx906", registered_classes) == {
        "runners": ["GfxMoERunner", "Own"],
        "take LoRA": [True, True, False],
    }


def test_rounding_is_refused_on_a_target_whose_build_lacks_its_patch():
    def configure():
        importlib.import_module("vllm.config").VllmConfig()

    with pytest.raises(rocm_platform.ChildFailed, match="needs our integer kernels"):
        rocm_platform.run(source.patched(["gfx942"]), "gfx942", configure, env={choice.ROUNDING: "1"})
