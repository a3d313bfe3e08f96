"""The Python end of host/runtime.h."""

import ctypes
from collections.abc import Callable
from pathlib import Path
from typing import Any

Sizes = ctypes.POINTER(ctypes.c_uint32)
OnLaunch = ctypes.CFUNCTYPE(
    ctypes.c_int, ctypes.c_char_p, Sizes, Sizes, ctypes.c_size_t, ctypes.POINTER(ctypes.c_void_p)
)
_listeners: dict[Path, object] = {}  # C holds only their addresses.


def listen(library: Path, on_launch: Callable[[bytes, Any, Any, int, Any], int]) -> None:
    """Load a host library, and send its launches to `on_launch`: the name, grid, block, LDS and arguments."""
    _listeners[library] = callback = OnLaunch(on_launch)
    slot = ctypes.c_void_p.in_dll(ctypes.CDLL(str(library)), "on_launch")
    slot.value = ctypes.cast(callback, ctypes.c_void_p).value
