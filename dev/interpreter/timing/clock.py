"""Runs workgroups with a clock for each wave, as if it had its SIMD to itself."""

import copy
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import cast

from dev.interpreter.arguments import Argument, Geometry
from dev.interpreter.dispatch import Dispatch
from dev.interpreter.lockstep import Array
from dev.interpreter.memory import Region
from dev.interpreter.program import Program
from dev.interpreter.step import Step
from dev.interpreter.timing import cards, cycles
from dev.interpreter.timing.watched import Access, Footprint, Log, Watched
from dev.interpreter.waits import Waits
from dev.interpreter.wave import Group, Wave


class Clock(Waits):
    """A wave's counters, which also know the cycle at which each access will be done."""

    def __init__(self, names: Sequence[str], trip: float) -> None:
        super().__init__(names)
        self.now, self.trip, self.trips = 0.0, trip, 0
        self.done: dict[str, list[float]] = {name: [] for name in names}
        self.vector = self.scalar = 0.0
        """The cycles that it has taken of these units since it last paused."""

    def copy(self) -> "Clock":
        copied = copy.copy(self)
        copied.counters = super().copy().counters
        copied.done = {name: times.copy() for name, times in self.done.items()}
        return copied

    def wait(self, limits: dict[str, int]) -> None:
        super().wait(limits)
        for name, most in limits.items():
            times = self.done[name]
            if (count := len(times) - most) > 0:
                last = max(times[:count])
                del times[:count]
                self.trips += last - self.now >= self.trip
                self.now = max(self.now, last)


def clock_of(wave: Wave) -> Clock:
    return cast(Clock, wave.waits)


class TimedDispatch(Dispatch):
    """Of workgroups in lockstep, the one with the most active lanes gives an access its pattern."""

    def __init__(
        self,
        program: Program,
        name: str,
        geometry: Geometry,
        arguments: Sequence[Argument],
        reachable: Sequence[Array],
    ) -> None:
        card = cards.of(program.chip.name)
        self.core, self.memory_latency = cycles.core(program.chip), card.memory_ns * card.ghz
        self.log, self.trips, self.common_bytes = Log(), 0, 0.0
        self.regions: list[Watched] = []
        self.busy: defaultdict[str, float] = defaultdict(float)
        """Cycles by unit, over all of the workgroups."""
        self.work: Counter[Group] = Counter()
        self.reached: defaultdict[Group, float] = defaultdict(float)
        """The cycle at which the last of a workgroup's waves has paused."""
        self.released: dict[Group, float] = {}
        self.arrivals: defaultdict[tuple[Group, Footprint], dict[int, float]] = defaultdict(dict)
        """When each line that a workgroup has asked for reaches it."""
        super().__init__(program, name, geometry, arguments, reachable)
        self.steps = {}

    def mapped(self, region: Region) -> Region:
        loaded, stored = Footprint(region.size), Footprint(region.size)
        watched = Watched(**vars(region), log=self.log, loaded=loaded, stored=stored)
        if region.starts is None:
            self.regions.append(watched)
        return watched

    def start_wave(self, groups: Sequence[Group], first_thread: int, lds: Region) -> Wave:
        wave = super().start_wave(groups, first_thread, lds)
        wave.waits = Clock(list(wave.waits.counters), self.core.far_latency * 0.6)
        return wave

    def step_at(self, address: int) -> Step:
        plain = self.program.steps[self.kernel.name]
        if address not in plain:
            plain[address] = super().step_at(address)
        step = plain[address]
        if step.opcode in cycles.HINTS:
            return step
        vector = cycles.vector(step.opcode, self.program.chip) if step.opcode.startswith("v_") else 0
        scalar = self.core.vector * (step.opcode.startswith("s_") and "wait" not in step.opcode)
        issue = max(vector, self.core.issue)

        def run(wave: Wave) -> None:
            clock = clock_of(wave)
            clock.now += issue
            clock.vector += vector
            clock.scalar += scalar
            step.action(wave)
            if step.counters:
                done = self.accessed(wave, step)
                for name in step.counters:
                    clock.done[name].append(done)

        return replace(step, action=run)

    def accessed(self, wave: Wave, step: Step) -> float:
        """When the instruction's accesses will be done."""
        done = now = clock_of(wave).now
        if step.opcode.startswith("ds_"):
            # A permutation has no access, and passes through LDS's crossbar.
            taken = sum(self.in_lds(wave, each) for each in self.log.accesses) or self.crossing(wave)
            done = max([now + self.core.lds_latency, *clock_of(wave).done[step.counters[0]][-1:]]) + taken
        else:
            for access in self.log.accesses:
                done = max(done, self.in_memory(wave, step.opcode, access))
        self.log.accesses.clear()
        return done

    def crossing(self, wave: Wave) -> int:
        taken = wave.lanes // cycles.BANKS
        for unit in ("lds", "lds at best"):
            self.busy[unit] += taken * len(wave.groups)
        return taken

    def in_lds(self, wave: Wave, access: Access) -> int:
        _, lanes, offsets, size = access
        row = int(lanes.on.sum(1).argmax()) if len(lanes.on) > 1 else 0
        taken, least = cycles.lds(lanes.on[row], offsets[row % len(offsets)], size)
        self.busy["lds"] += taken * len(wave.groups)
        self.busy["lds at best"] += least * len(wave.groups)
        return taken

    def in_memory(self, wave: Wave, opcode: str, access: Access) -> float:
        region, lanes, offsets, size = access
        core, now, is_scalar = self.core, clock_of(wave).now, opcode.startswith("s_")
        least = wave.lanes * max(size, 4) // core.line
        if region.starts is not None:  # Scratch, in which the lanes' words are interleaved.
            self.busy["addresses"] += least * len(wave.groups)
            return now + least + core.near_latency
        row = int(lanes.on.sum(1).argmax()) if len(lanes.on) > 1 else 0
        own = offsets[row % len(offsets)][lanes.on[row]]
        lines = {*(own // core.line).tolist(), *((own + size - 1) // core.line).tolist()}
        waves = lanes.count / len(own)
        taken = max(1, size // core.scalar_bytes) if is_scalar else max(len(lines), least)
        self.busy["scalar loads" if is_scalar else "addresses"] += taken * waves

        is_store = "_store_" in opcode
        footprint = region.stored if is_store else region.loaded
        arrivals = self.arrivals[wave.groups[row], footprint]
        hit = now + taken + (core.scalar_latency if is_scalar else core.near_latency)
        # What every workgroup reads, another has fetched for all but the first.
        is_shared = (len(offsets) == 1 and len(wave.groups) > 1) or not region.data.flags.writeable
        miss = now + taken + (core.far_latency if is_shared else self.memory_latency)
        if new := [line for line in lines if line not in arrivals]:
            arrivals.update(dict.fromkeys(new, miss))
            every = offsets if lanes.all else lanes.choose(offsets, int(own[0]))
            footprint.moved += len(new) * core.line * waves
            self.common_bytes += len(new) * core.line * waves * (is_shared and not is_store)
            footprint.low = min(footprint.low, int(every.min()))
            footprint.high = max(footprint.high, int(every.max()) + size)
            footprint.groups.update(wave.groups)
        return hit if is_store else max(hit, min(miss, max(map(arrivals.__getitem__, lines))))

    def run_until_paused(self, wave: Wave, limit: int) -> None:
        clock, before = clock_of(wave), wave.executed
        clock.now = max(clock.now, self.released.get(wave.groups[0], 0))
        super().run_until_paused(wave, limit)
        self.busy["vector"] += clock.vector * len(wave.groups)
        self.busy["scalar"] += clock.scalar * len(wave.groups)
        clock.vector = clock.scalar = 0
        self.trips = max(self.trips, clock.trips)
        for group in wave.groups:
            self.work[group] += wave.executed - before
            self.reached[group] = max(self.reached[group], clock.now)

    def run_to_barrier(self, number: int, running: list[Wave], limit: int) -> list[Wave]:
        if number == 0:
            self.released = dict(self.reached)
        return super().run_to_barrier(number, running, limit)
