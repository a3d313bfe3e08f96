"""Say what the first run would compile of nixpkgs' packages, such as torch. It fetches no package.

Exit status: 0 nothing that takes hours would be compiled, 1 something would, 2 Nix could not be asked.
"""

# The flake runs this file alone, so it keeps to the standard library.
import argparse
import re
import subprocess
import sys
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

ADVICE = """
That takes many hours, and may fail. If Nix warned above that it could not reach a cache, mend that and ask
again. Otherwise use the nixpkgs that vllm-gfx locks: restore flake.lock, and remove any `follows` or
--override-input. The `source` profile always compiles torch."""
LARGE = "big-parallel"  # How nixpkgs marks a long build, such as rocBLAS or LLVM.
MOST_NAMES = 20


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


def nix_store(*words: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(["nix-store", *words], capture_output=True, text=True, errors="replace", check=True)


def name_of(recipe: str) -> str:
    return Path(recipe).stem.partition("-")[2]


def report(
    forecast: Forecast, large: Mapping[str, str], small: Collection[str], *, gpu: bool
) -> Iterator[str]:
    for name, recipe in large.items():
        yield f"{name} " + ("WOULD BE COMPILED." if recipe in forecast.built else "needs no compiling.")
    if names := sorted(set(map(name_of, small))):
        more = f" and {len(names) - MOST_NAMES} more" if len(names) > MOST_NAMES else ""
        yield f"Smaller packages of nixpkgs that would be compiled: {', '.join(names[:MOST_NAMES])}{more}."
    if gpu and any(name_of(recipe).startswith("vllm-kernels-") for recipe in forecast.built):
        yield "vLLM's kernels would be compiled for your targets, as in every first run."
    yield f"From binary caches: {forecast.fetched or 'nothing'}."
    yield f"Steps left to this machine, which include fetching the wheels: {len(forecast.built)}."


def main() -> int:
    parser = argparse.ArgumentParser(prog="preflight", description=__doc__)
    parser.add_argument("--recipe", required=True, help=argparse.SUPPRESS)
    parser.add_argument("--large", action="append", default=[], help=argparse.SUPPRESS)
    parser.add_argument("--also", action="append", default=[], help=argparse.SUPPRESS)
    parser.add_argument("--gpu", action="store_true", help=argparse.SUPPRESS)
    call = parser.parse_args()
    large = dict(each.split("=", 1) for each in call.large)
    try:
        forecast = read(nix_store("--realise", "--dry-run", call.recipe).stderr)
        platform = nix_store("--query", "--requisites", *large.values(), *call.also).stdout.split()
        texts = {recipe: Path(recipe).read_text(errors="replace") for recipe in forecast.built}
    except OSError as error:
        parser.exit(2, f"preflight: cannot ask Nix: {error}\n")
    except subprocess.CalledProcessError as error:
        parser.exit(2, f"preflight: nix-store failed:\n{error.stderr}")
    compiled = {
        recipe: text for recipe, text in texts.items() if "outputHash" not in text
    }  # The rest download.
    others = sorted(compiled.keys() - large.values(), key=name_of)
    large |= {name_of(recipe): recipe for recipe in others if LARGE in compiled[recipe]}
    small = set(others).intersection(platform).difference(large.values())
    print(*forecast.remarks, *report(forecast, large, small, gpu=call.gpu), sep="\n")
    if compiles := not forecast.built.isdisjoint(large.values()):
        print(ADVICE)
    return int(compiles)


if __name__ == "__main__":
    sys.exit(main())
