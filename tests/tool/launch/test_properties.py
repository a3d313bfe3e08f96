"""Seeded random hosts, masks and overrides, against the model of the runtime."""

import random
from collections import Counter

import pytest

from tool.launch import runtime_model
from vllm_gfx.launch import masks, request
from vllm_gfx.launch.build import Build
from vllm_gfx.launch.findings import has_error
from vllm_gfx.launch.host import Host
from vllm_gfx.launch.plan import plan
from vllm_gfx_hardware import runtime, targets
from vllm_gfx_hardware.kfd import Gpu

ISAS = {
    "gfx900": (9, 0, 0),
    "gfx906": (9, 0, 6),
    "gfx90a": (9, 0, 10),
    "gfx1010": (10, 1, 0),
    "gfx1030": (10, 3, 0),
    "gfx1031": (10, 3, 1),
    "gfx1036": (10, 3, 6),
    "gfx1100": (11, 0, 0),
    "gfx1101": (11, 0, 1),
    "gfx1102": (11, 0, 2),
    "gfx1103": (11, 0, 3),
    "gfx1151": (11, 5, 1),
    "gfx1170": (11, 7, 0),
    "gfx1200": (12, 0, 0),
    "gfx1201": (12, 0, 1),
}
SAFE = {(1031, 1030), (1036, 1030), (1101, 1100), (1103, 1102), (1200, 1201), (1201, 1200)}
ODD_ENTRIES = [
    "",
    " 1",
    "1 ",
    "-1",
    "-0",
    "+1",
    "01",
    "010",
    "08",
    "0x1",
    "0x",
    "1a",
    "99",
    "all",
    "GPU-",
    "GPU-XX",
]
ODD_VERSIONS = [
    "",
    " ",
    "10.3",
    "gfx1030",
    "9.0.a",
    "10.3.0 ",
    " 10.3.0",
    "10.3.0\r",
    "64.0.0",
    "9.0.256",
    "1.16.0",
    "0.0.0",
]


def random_host(rng):
    cpus, kinds = rng.randint(1, 2), rng.sample(list(ISAS), 2)
    gpus = []
    for index in range(rng.randint(1, 10)):
        name, unique_id = (
            rng.choice(kinds),
            rng.choice([0, 0xAB << 56, rng.getrandbits(64), rng.getrandbits(40)]),
        )
        memory = rng.choice([None, 8 << 30, 32 << 30])
        gpus.append(
            Gpu(cpus + index, cpus + index, index, name, memory, targets.chip(name).integrated, unique_id)
        )
    return Host(tuple(gpus))


def random_masks(rng, gpus):
    def entry():
        uuid = f"GPU-{rng.choice(gpus).unique_id:016x}"
        odd = [
            rng.choice(ODD_ENTRIES),
            uuid,
            uuid.upper(),
            uuid.lower(),
            uuid[: rng.randint(4, 12)],
            uuid + "0",
        ]
        return rng.choice(odd) if rng.random() < 0.3 else str(rng.randrange(len(gpus)))

    return {
        name: ",".join(entry() for _ in range(rng.randint(0, 5)))
        for name in runtime.MASKS
        if rng.random() < 0.4
    }


def random_overrides(rng, gpus):
    def value():
        isa = ISAS[rng.choice([rng.choice(gpus).target, rng.choice(list(ISAS)), "gfx1030"])]
        return rng.choice(ODD_VERSIONS) if rng.random() < 0.1 else "{}.{}.{}".format(*isa)

    names = ["HSA_OVERRIDE_GFX_VERSION", f"HSA_OVERRIDE_GFX_VERSION_{rng.randint(0, 4)}"]
    return {name: value() for name in names if rng.random() < 0.25}


def agents(host):
    return [runtime_model.Agent(gpu.node, gpu.unique_id, ISAS[gpu.target]) for gpu in host.gpus]


@pytest.mark.parametrize("seed", range(3))
def test_masks_are_read_as_the_runtime_reads_them(seed):
    rng = random.Random(seed)
    for _ in range(2000):
        env = random_masks(rng, (host := random_host(rng)).gpus)
        expected = [agent.node for agent in runtime_model.devices(agents(host), env)]
        assert [gpu.node for gpu in masks.visible(host.gpus, env).gpus] == expected, env
        env |= random_overrides(rng, host.gpus)
        expected = [agent.node for agent in runtime_model.devices(agents(host), env)]
        assert [gpu.node for gpu in runtime.visible(host.gpus, env)] == expected, env


def test_versions_are_read_as_the_runtime_reads_them():
    rng = random.Random(0)
    parts = ["0", "3", "9", "10", "010", "+1", " 2", "2 ", "a", "", "64", "256", "-1", "\u0663"]
    for value in ODD_VERSIONS + [".".join(rng.choices(parts, k=rng.randint(2, 4))) for _ in range(5000)]:
        isa, name = runtime_model.scan_version(value), runtime.parse_version(value)
        assert (isa is None) == (name is None), value
        assert name not in ISAS or ISAS[name] == isa, value


@pytest.mark.parametrize("seed", range(3))
def test_the_runtime_gives_the_engine_what_the_plan_says(seed):
    rng, seen = random.Random(seed), Counter()
    for _ in range(2000):
        host, count = random_host(rng), rng.randint(1, 3)
        built = tuple(rng.sample([name for name in ISAS if name in targets.table()], 6))
        user_masks, inherited = random_masks(rng, host.gpus), random_overrides(rng, host.gpus)
        env = user_masks | inherited
        made = plan(host, Build(built), request.parse(["-tp", str(count)], {}), env)
        allowed = [agent.node for agent in runtime_model.devices(agents(host), user_masks)]
        if has_error(made.findings):
            native = Counter(gpu.target for gpu in host.gpus if gpu.node in allowed and gpu.target in built)
            has_igpu = any(gpu.integrated for gpu in host.gpus)  # Too few discrete GPUs are not made up for.
            assert inherited or has_igpu or max(native.values(), default=0) < count, (host, built, env)
            seen["refused"] += 1
            continue
        final = made.environment(env)
        devices = runtime_model.devices(agents(host), final)
        assert [agent.node for agent in devices] == [gpu.node for gpu in made.choice.gpus]
        allowed = [agent.node for agent in runtime_model.devices(agents(host), env)]
        assert [agent.node for agent in devices] == [
            node for node in allowed if node in {a.node for a in devices}
        ]
        assert len(devices) == count and len(final.keys() & runtime.MASKS) == 1
        assert final.items() >= {(name, value) for name, value in inherited.items() if value != "0.0.0"}

        (chip,), (isa,) = {gpu.target for gpu in made.choice.gpus}, {agent.isa for agent in devices}
        (code,) = [name for name in built if ISAS[name] == isa]
        assert code == chip or (int(chip[3:]), int(code[3:])) in SAFE
        before, after = (runtime_model.thunk(agents(host), each) for each in (env, final))
        relabelled = {old.node for old, new in zip(before, after, strict=True) if old != new}
        assert relabelled <= {agent.node for agent in devices} and not (relabelled and chip in built)
        seen["overridden" if relabelled else "inherited" if inherited else "plain"] += 1
    assert len(seen) == 4 and min(seen.values()) > 20, seen
