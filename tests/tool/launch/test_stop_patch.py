"""While it loads, vLLM turns SIGTERM into a KeyboardInterrupt. tests/engine sends the real signal."""

import ast
import contextlib
from unittest import mock

import pytest

from dev.setup import source


@pytest.fixture
def clean_environment():
    """Setting the source up needs the real PATH."""


def test_an_interrupt_passes_through_the_handshake(target):
    module = ast.parse((source.patched([target]) / "vllm/utils/network_utils.py").read_text())
    (function,) = [node for node in module.body if getattr(node, "name", "") == "zmq_socket_ctx"]
    scope = {"contextlib": contextlib, **dict.fromkeys(["zmq", "make_zmq_socket", "logger"], mock.Mock())}
    exec(f"from __future__ import annotations\n{ast.unparse(function)}", scope)
    with pytest.raises(KeyboardInterrupt), scope["zmq_socket_ctx"]("inproc://handshake", None):
        raise KeyboardInterrupt
    scope["zmq"].Context().destroy.assert_called_once()
