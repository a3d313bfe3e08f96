"""Drives atheris. An input's first byte chooses the parser, and a fault is saved without ending the run."""

import contextlib
import json
import os
import random
import resource
import signal
import sys
import tempfile
import time
import traceback
from collections import Counter, deque
from pathlib import Path
from typing import Any

import atheris

with atheris.instrument_imports(include=["vllm_gfx", "vllm_gfx_hardware"], enable_loader_override=False):
    from dev.fuzz import parsers
    from vllm_gfx.commands import compare, serve  # noqa: F401  The tool would load them later, unseen.

NAMES = list(parsers.PARSERS)
CPU_SECONDS = 2
POOL = 500
MEMORY_BYTES = 3 << 30
ODD: list[Any] = [
    None,
    True,
    0,
    -1,
    0.5,
    10**400,
    1e308,
    float("nan"),
    "",
    "1",
    "\0",
    "\ud800",
    [],
    {},
    [[]],
    [None],
    {"": {}},
]
FORBIDDEN = ("socket.connect", "socket.getaddrinfo", "socket.gethostbyname", "os.exec", "subprocess.Popen")


class Stopped(BaseException):
    """No parser may catch this."""


def too_slow(*_: object) -> None:
    raise Stopped(f"over {CPU_SECONDS} s")


def forbid(event: str, _arguments: object) -> None:
    if event in FORBIDDEN:
        raise Stopped(event)


def name_of(data: bytes) -> str:
    return NAMES[data[0] % len(NAMES)] if data else NAMES[0]


def changed(value: Any, chance: random.Random) -> Any:
    if isinstance(value, dict | list) and value and chance.random() < 0.85:
        place: Any = chance.choice(list(value) if isinstance(value, dict) else range(len(value)))
        value[place] = changed(value[place], chance)
        return value
    return chance.choice(ODD)


class Run:
    """The parser that has had the least time goes next. libFuzzer alone would starve most of them."""

    def __init__(self, folder: Path, seconds: float) -> None:
        self.folder, self.deadline = folder, time.monotonic() + seconds
        self.inputs, self.faults = Counter[str](), set[str]()
        self.spent = dict.fromkeys(NAMES, 0.0)
        self.pools = {name: deque(map(os.fsencode, parsers.PARSERS[name].seeds), POOL) for name in NAMES}

    def mutate(self, offered: bytes, most: int, seed: int) -> bytes:
        """Changed bytes seldom leave JSON whole, so half the time one of its values changes instead."""
        chance, name = random.Random(seed), min(NAMES, key=self.spent.__getitem__)
        if offered and offered[1:] not in (pool := self.pools[name_of(offered)]):
            pool.append(offered[1:])
        start = chance.choice(self.pools[name] if chance.random() < 0.8 else parsers.PARSERS[name].seeds)
        mark, data = bytes([NAMES.index(name)]), os.fsencode(start)
        if chance.random() < 0.5:
            with contextlib.suppress(ValueError, RecursionError):
                return (mark + json.dumps(changed(json.loads(data), chance)).encode())[:most]
        for _ in range(chance.randint(1, 4)):
            data = atheris.Mutate(data[: most - 1] or b" ", most - 1)
        return mark + data

    def save(self, name: str, error: BaseException, data: bytes) -> None:
        ours = [each for each in traceback.extract_tb(error.__traceback__) if "/src/" in each.filename]
        fault = "-".join([name, type(error).__name__, *(f"{each.name}-{each.lineno}" for each in ours[-1:])])
        if fault not in self.faults:
            self.faults.add(fault)
            (self.folder / f"{fault}.input").write_bytes(data)
            (self.folder / f"{fault}.txt").write_text(traceback.format_exc(), errors="replace")

    def one(self, data: bytes) -> None:
        name, began = name_of(data), time.process_time()
        signal.setitimer(signal.ITIMER_VIRTUAL, CPU_SECONDS)
        try:
            parsers.PARSERS[name].read(data[1:])
        except (Exception, Stopped) as error:
            self.save(name, error, data[1:])
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        self.inputs[name] += 1
        self.spent[name] += time.process_time() - began
        if time.monotonic() > self.deadline:
            print(f"{self.inputs.total()} inputs in {time.process_time():.0f} s of CPU: {dict(self.inputs)}")
            print(f"{len(self.faults)} faults, in {self.folder}", *sorted(self.faults), sep="\n", flush=True)
            os._exit(bool(self.faults))  # libFuzzer never returns.


def main(folder: Path, seconds: float) -> None:
    (corpus := folder / "corpus").mkdir(parents=True, exist_ok=True)
    os.chdir(tempfile.mkdtemp(prefix="scratch-", dir=folder))
    os.environ["HF_HUB_OFFLINE"] = "1"
    parsers.prepare()
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))
    signal.signal(signal.SIGVTALRM, too_slow)
    sys.addaudithook(forbid)
    run, flags = (
        Run(folder, seconds),
        ["-max_len=16384", "-verbosity=0", "-cross_over=0", "-report_slow_units=600"],
    )
    atheris.Setup([sys.argv[0], str(corpus), *flags], run.one, custom_mutator=run.mutate)
    atheris.Fuzz()


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), float(sys.argv[2]))
