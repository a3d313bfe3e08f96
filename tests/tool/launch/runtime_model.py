"""A model of which GPUs HIP ends up with, and under which ISA. It shares no code with the launcher.

Written from ROCr (libhsakmt/src/topology.c, core/runtime/amd_filter_device.cpp) and CLR (Device::init in
rocclr/device/rocm/rocdevice.cpp). Numbers are read by the same C library calls as there.
"""

import ctypes
from typing import NamedTuple

libc = ctypes.CDLL(None)
libc.strtol.restype = ctypes.c_long
UNKNOWN_ISAS = {(11, 7, 0), (1, 16, 0)}


class Agent(NamedTuple):
    node: int
    unique_id: int
    isa: tuple[int, int, int]


class Refused(Exception):
    """The thunk fails, so the runtime has no GPU at all."""


def scan_version(value):
    numbers, extra = [ctypes.c_uint() for _ in range(3)], ctypes.c_char()
    if libc.sscanf(value.encode(), b"%u.%u.%u%c", *map(ctypes.byref, [*numbers, extra])) != 3:
        return None
    major, minor, step = (number.value for number in numbers)
    return None if major > 63 or minor > 255 or step > 255 else (major, minor, step)


def thunk(agents, env):
    for agent in agents:
        value = env.get(f"HSA_OVERRIDE_GFX_VERSION_{agent.node}", env.get("HSA_OVERRIDE_GFX_VERSION"))
        if value is not None and scan_version(value) is None:
            raise Refused
        yield (
            agent
            if value is None or scan_version(value) == (0, 0, 0)
            else agent._replace(isa=scan_version(value))
        )


def rocr_index(token, agents):
    if token.startswith("G"):
        uuids = [f"GPU-{agent.unique_id:016X}" if agent.unique_id else "Invalid-UUID" for agent in agents]
        hits = [index for index, uuid in enumerate(uuids) if uuid[: len(token)] == token]
        return hits[0] if 5 <= len(token) <= 20 and len(hits) == 1 else -1
    buffer, end = ctypes.create_string_buffer(token.encode()), ctypes.c_char_p()
    index = libc.strtol(buffer, ctypes.byref(end), 0)
    return index if token and not end.value else -1


def rocr(agents, env):
    if "ROCR_VISIBLE_DEVICES" not in env:
        return agents
    order = []
    for token in env["ROCR_VISIBLE_DEVICES"].split(",")[: len(agents)]:
        index = rocr_index(token.upper().strip(), agents)
        if not 0 <= index < len(agents) or index in order:
            break
        order.append(index)
    return [agents[index] for index in order]


def clr(agents, env):
    ordinals = env.get("HIP_VISIBLE_DEVICES", env.get("CUDA_VISIBLE_DEVICES"))
    if ordinals is None:
        return agents
    order = []
    for token in ordinals.split(","):
        if "GPU-" in token:
            uuids = [f"GPU-{agent.unique_id:016x}" if agent.unique_id else "GPU-XX" for agent in agents]
            token = next((str(index) for index, uuid in enumerate(uuids) if token in uuid), token)
        index = libc.atoi(token.encode())
        if not 0 <= index < len(agents) or token != str(index):
            break
        if index not in order:
            order.append(index)
    return [agents[index] for index in order]


def devices(agents, env):
    try:
        left = rocr(list(thunk(agents, env)), env)
    except Refused:
        return []
    return clr([agent for agent in left if agent.isa not in UNKNOWN_ISAS], env)
