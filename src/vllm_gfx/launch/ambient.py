"""The variables of a program that gets no plan, such as `python`, `pytest` or `vllm bench`."""

from collections.abc import Iterator, Mapping

from vllm_gfx.launch import choice, defaults, exposure, masks, overrides
from vllm_gfx.launch.build import Build
from vllm_gfx.launch.findings import Setting
from vllm_gfx.launch.host import Host
from vllm_gfx_hardware import runtime


def for_gpus(host: Host, build: Build, environ: Mapping[str, str]) -> Iterator[Setting]:
    """The user's mask stays. With none, the best GPUs come first, since vLLM goes by the first."""
    seen = masks.visible(host.gpus, environ)
    routes = [overrides.route(gpu, build.targets, environ) for gpu in seen.gpus]
    usable = [each for each in routes if choice.has_code(each, build)]
    if not usable:
        return
    if not seen.masks:
        best = choice.best(usable, build, count=None, keep_order=False)
        usable = [*best, *(each for each in usable if each not in best)]
        if usable != routes:
            mask = masks.hip_numbers([each.gpu for each in usable], host.gpus, environ)
            yield Setting(runtime.HIP, mask, "the GPUs that the build has code for, the best first")
    yield from overrides.settings(host, usable, environ)
    wanted = defaults.gpu_settings(usable[0].runs_as, build, world_size=len(usable))
    yield from (each for each in wanted if each.name not in environ)


def variables(host: Host, build: Build, environ: Mapping[str, str]) -> dict[str, str]:
    settings = (*for_gpus(host, build, environ), *exposure.statistics(environ, with_ray=True))
    return {setting.name: setting.value for setting in settings}
