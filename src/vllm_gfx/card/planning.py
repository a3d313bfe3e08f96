"""Adds the card's side to a plan: the switches that its check needs, its refusals, and the tuned choices."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from vllm_gfx import files
from vllm_gfx.card import identity, parts, result, worker
from vllm_gfx.card.check import Check
from vllm_gfx.card.identity import Card
from vllm_gfx.card.parts import Layers, Part, Switches
from vllm_gfx.findings import Finding
from vllm_gfx.launch import checkpoint, gguf
from vllm_gfx.launch.findings import Setting, has_error, listing
from vllm_gfx.launch.host import Host
from vllm_gfx.launch.plan import Plan
from vllm_gfx.launch.repository import Finder
from vllm_gfx.models import formats
from vllm_gfx.models.config import Model
from vllm_gfx_hardware import choice, tuning

if TYPE_CHECKING:
    from vllm_gfx.card.tuning_file import Tuning

SHIPPED = Path(__file__).with_name("tuned")
NO_TUNING = "--no-tuning"


def switched(made: Plan, switches: Mapping[str, str], environ: Mapping[str, str]) -> Plan:
    """`switches` has the reason for each."""
    values = parts.variables(switches, {**environ, **made.env})
    reasons = {switch.partition("=")[0]: why for switch, why in switches.items()}
    kept = (each for each in made.settings if each.name not in values)
    return replace(made, settings=(*kept, *(Setting(name, values[name], reasons[name]) for name in values)))


def own_file(card: Card) -> Path:
    return card.folder / f"tuning-{card.gpu.target}-{card.compute_units}cu.json"


def stored(card: Card) -> "tuple[Tuning | None, list[Finding]]":
    """The user's files lie over ours, and the one that `tune` writes over all."""
    own = [path for folder in card.folders for path in files.matching(folder, "tuning*.json")]
    own.sort(key=lambda path: path.name == own_file(card).name)
    if not (own + (ours := sorted(SHIPPED.glob("*.json")))):
        return None, []
    from vllm_gfx.card import tuning_file  # pydantic takes longer to import than the plan takes.

    found = [*tuning_file.read(ours, card, is_own=False), *tuning_file.read(own, card, is_own=True)]
    merged = tuning_file.Tuning(*(each for each in found if not isinstance(each, Finding)))
    return merged, [each for each in found if isinstance(each, Finding)]


@dataclass
class Cards:
    """The GPUs of a plan. With no `progress`, nothing is run on them."""

    made: Plan
    engine: worker.Engine
    checks: Sequence[Check]
    find: Finder
    environ: Mapping[str, str]
    off: Switches = frozenset()
    is_checked: bool = False

    @cached_property
    def layers(self) -> Layers:
        request = gguf.unpacked(self.made, self.find, self.environ).request
        found = checkpoint.read(request, self.find)
        name = formats.quantization(found.config, request.text("--quantization")).name
        return Layers(Model(found.config), name, request.text("--dtype") or "auto")

    @property
    def shapes(self) -> str:
        from vllm_gfx.card import tuning_file

        return tuning_file.shapes(self.layers, self.made.request.world_size)

    def needed(self, check: Check) -> list[Part]:
        return [part for part in check.card.parts if part.is_in(self.layers)]

    def refusals(self, check: Check, found: result.Result) -> Iterator[Finding]:
        failed = found.having(*result.HARMFUL)
        if needed := [part.name for part in self.needed(check) if part.name in failed] if failed else []:
            message = f"This model needs {listing(needed)}, and on GPU {check.card.gpu.index} no such kernel passed."
            fix = f"# serve a model without them; to try anyway, pass {result.SKIP}"
            yield Finding("card-cannot-serve", "error", message, fix)

    def check(self) -> None:
        off: dict[str, str] = {}
        for check in self.checks:
            found, gpu = check.result(), check.card.gpu.index
            notes = [*result.findings(found, gpu, check.report), *self.refusals(check, found)]
            if not check.progress and check.is_unfinished():
                notes = [
                    Finding("card-not-checked", "info", f"The next start will check GPU {gpu}'s kernels.")
                ]
            self.made, off = self.made.noting(*notes, *check.findings()), off | found.off
        self.made, self.off, self.is_checked = switched(self.made, off, self.environ), Switches(off), True

    def passes(self, switches: Switches) -> bool:
        """Whether this model's layers give right results under these switches too."""
        return all(
            check.passes(
                [part for part in self.needed(check) if not switches.isdisjoint(check.card.switches(part))],
                self.off | switches,
            )
            for check in self.checks
        )

    def offered(self, values: Mapping[tuning.Place, str]) -> tuple[Path, dict[tuning.Place, str]]:
        """A file with the choices that this build's kernels still offer. It is made once for each build."""
        text = tuning.dumps(values)
        path = files.cache(self.environ) / "tuned" / f"{identity.digest(self.engine.key, text)}.json"
        try:
            return path, tuning.loads(path.read_text())
        except (OSError, ValueError, TypeError):
            task = {"task": "offered", "choices": text}
            with worker.started(self.engine, task, self.checks[0].card.env) as asked:
                *events, last = asked.events()
        if not (answers := [event["offered"] for event in events if "offered" in event]):
            raise OSError(0, f"the kernels could not be asked: {result.gist(last['detail'])}")
        identity.write(path, answers[0])
        return path, tuning.loads(answers[0])

    def use_choices(self, values: Mapping[tuning.Place, str]) -> None:
        try:
            path, offered = self.offered(values)
        except OSError as error:
            self.ignoring(f"The tuned settings are ignored: {error.strerror}.")
            return
        if gone := [place.setting.rpartition(".")[2] for place in values.keys() - offered.keys()]:
            names = listing(sorted(set(gone)), most=4)
            self.ignoring(
                f"{len(gone)} tuned choices are ignored, since their kernels no longer offer them: {names}."
            )
        if offered:
            why = f"{len(offered)} launch settings that were timed on this kind of card; {NO_TUNING} leaves them out"
            self.made = replace(
                self.made, settings=(*self.made.settings, Setting(tuning.VARIABLE, str(path), why))
            )

    def use_switches(self, switches: Sequence[str]) -> None:
        """The user's own variable comes first."""
        card = self.checks[0].card
        offered = {each for part in card.parts for each in part.switches}
        for each in set(switches) - offered:
            self.ignoring(f"The tuned switch {json.dumps(each)} is ignored, since no kernel has it.")
        free = [
            each for each in switches if each.partition("=")[0] not in self.environ.keys() - {choice.DISABLED}
        ]
        if not (wanted := Switches(offered.intersection(free)) - self.off):
            return
        if self.is_checked and self.checks[0].progress and not self.passes(wanted):
            self.ignoring(
                f"The tuned {listing(sorted(wanted))} is ignored, since those kernels did not pass here."
            )
        else:
            why = "it was timed as faster for this model on this kind of card"
            self.made = switched(self.made, dict.fromkeys(wanted, why), self.environ)

    def ignoring(self, message: str) -> None:
        self.made = self.made.noting(Finding("tuning-ignored", "info", message, "vllm-gfx tune"))

    def use_tuning(self) -> None:
        found, notes = stored(self.checks[0].card)
        self.made = self.made.noting(*notes)
        if found and found.values and tuning.VARIABLE not in self.environ:
            self.use_choices(found.values)
        if found and any(each.is_set for each in found.switches.values()):
            self.use_switches(found.set_for(self.shapes))

    def planned(self, checks: bool, tunes: bool) -> Plan:
        if checks:
            self.check()
        if tunes and not has_error(self.made.findings):
            self.use_tuning()
        return self.made


def cards(
    made: Plan,
    machine: Host,
    root: Path,
    find: Finder,
    environ: Mapping[str, str],
    progress: Callable[[str], object] | None,
) -> Cards | None:
    """None where the plan has no GPU, or there is no engine to ask."""
    engine = worker.engine(made.build, environ) if made.choice.routes else None
    if not engine or has_error(made.findings):
        return None
    env = {**environ, **{name: value for name, value in made.env.items() if name in choice.OPTIONS}}
    found = (identity.card(route, machine, made.build, root, env) for route in made.choice.routes)
    return Cards(made, engine, [Check(card, made.build, engine, progress) for card in found], find, environ)
