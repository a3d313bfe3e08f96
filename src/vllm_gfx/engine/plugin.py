"""Our entries in `vllm.platform_plugins` and `vllm.general_plugins`, which vLLM calls in each of its processes."""

import contextlib
import importlib.util
import logging
from typing import Any

from vllm_gfx import redaction
from vllm_gfx_hardware import this_process

NAME = "vllm_gfx"
"""Of both plugins, and of our media connector."""


def platform() -> str | None:
    """Our platform, on an AMD GPU. A vLLM that has only the tool beside it, and not our kernels, keeps its own."""
    if not importlib.util.find_spec("vllm_gfx_kernels"):
        return None
    import torch
    from vllm.platforms import rocm_platform_plugin

    if not rocm_platform_plugin():  # amdsmi is missing, or lists nothing. The kernel driver may know better.
        if not (torch.version.hip and this_process.gpus()):
            return None
        torch.cuda._device_count_amdsmi = this_process.count  # Or torch would count no GPU either.
    return "vllm_gfx.engine.platform.GfxPlatform"


def redact_log() -> None:
    """vLLM logs its settings, and hides no more than a few flags among them."""
    plain = logging.getLogRecordFactory()

    def redacted(*arguments: Any, **options: Any) -> logging.LogRecord:
        record = plain(*arguments, **options)
        if str(record.name).partition(".")[0] == "vllm":
            with contextlib.suppress(TypeError, ValueError, KeyError):  # The handler reports a bad format.
                record.msg, record.args = redaction.secrets(record.getMessage()), ()
            if record.exc_info:
                record.exc_text = redaction.secrets(logging.Formatter().formatException(record.exc_info))
        return record

    logging.setLogRecordFactory(redacted)


def register() -> None:
    from vllm.multimodal.media import MEDIA_CONNECTOR_REGISTRY

    from vllm_gfx.engine.media import Connector

    redact_log()
    MEDIA_CONNECTOR_REGISTRY.register(NAME)(Connector)
    if importlib.util.find_spec("vllm_gfx_kernels"):
        importlib.import_module("vllm_gfx.engine.gguf.loader").register()
