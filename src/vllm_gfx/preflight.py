"""Say whether the first run would compile torch or AOTriton, which takes many hours. It fetches no package.

Exit status: 0 neither would be compiled, 1 one would, 2 Nix could not be asked.
"""

# The flake runs this file alone, so it keeps to the standard library.
import argparse
import re
import subprocess
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

ADVICE = """
That takes many hours, and may fail. If Nix warned above that it could not reach a cache, mend that and ask
again. Otherwise use the nixpkgs that vllm-gfx locks: restore flake.lock, and remove any `follows` or
--override-input. The `source` profile always compiles torch."""


@dataclass(frozen=True)
class Forecast:
    built: frozenset[str]
    """The derivations that neither the store nor a cache has."""
    fetched: str | None
    """The sizes of what comes from a cache, in Nix's words."""
    remarks: tuple[str, ...]


def read(text: str) -> Forecast:
    """From a dry run, which prints headings, an indented list of paths under each, and any warnings."""
    sizes = re.search(r"will be fetched \((.*)\):", text)
    return Forecast(
        built=frozenset(re.findall(r"(?m)^  (/.*\.drv)$", text)),
        fetched=sizes[1] if sizes else None,
        remarks=tuple(re.findall(r"(?m)^(?:warning|error):.*", text)),
    )


def report(forecast: Forecast, large: Mapping[str, str]) -> Iterator[str]:
    for name, recipe in large.items():
        yield f"{name} " + ("WOULD BE COMPILED." if recipe in forecast.built else "needs no compiling.")
    yield f"From binary caches: {forecast.fetched or 'nothing'}."
    yield f"Steps left to this machine, which include fetching the wheels: {len(forecast.built)}."


def main() -> int:
    parser = argparse.ArgumentParser(prog="preflight", description=__doc__)
    parser.add_argument("--recipe", required=True, help=argparse.SUPPRESS)
    parser.add_argument("--large", action="append", default=[], help=argparse.SUPPRESS)
    call = parser.parse_args()
    large = dict(each.split("=", 1) for each in call.large)
    ask = ["nix-store", "--realise", "--dry-run", call.recipe]
    try:
        done = subprocess.run(ask, capture_output=True, text=True, errors="replace")
    except OSError as error:
        parser.exit(2, f"preflight: cannot run nix-store: {error.strerror}\n")
    if done.returncode:
        parser.exit(2, f"preflight: nix-store failed:\n{done.stderr}")
    forecast = read(done.stderr)
    print(*forecast.remarks, *report(forecast, large), sep="\n")
    if compiles := not forecast.built.isdisjoint(large.values()):
        print(ADVICE)
    return int(compiles)


if __name__ == "__main__":
    sys.exit(main())
