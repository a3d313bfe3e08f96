"""Our entry in `vllm.general_plugins`, which vLLM calls in each of its processes."""

import contextlib
import logging
from typing import Any

from vllm_gfx import redaction

NAME = "vllm_gfx"
"""Of the plugin, and of its media connector."""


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
