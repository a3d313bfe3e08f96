"""The GPU that this engine runs on."""

from vllm_gfx_hardware import targets


def facts() -> targets.Target:
    from vllm.platforms import current_platform

    if not current_platform.is_rocm():
        return targets.table()["cpu"]
    from vllm.platforms import rocm

    return targets.facts(rocm._GCN_ARCH)
