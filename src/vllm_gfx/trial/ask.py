"""Gets the verdict for a plan: the one that was kept, or else that of a new trial."""

import contextlib
import hashlib
import json
import os
import sysconfig
import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import asdict, replace
from pathlib import Path

import vllm_gfx
from vllm_gfx import files, redaction
from vllm_gfx.launch import repository
from vllm_gfx.launch.checkpoint import Checkpoint
from vllm_gfx.launch.plan import Plan
from vllm_gfx.launch.repository import Finder, Repository, Unavailable
from vllm_gfx.trial import outline, process, question
from vllm_gfx.trial.verdict import Question, Verdict
from vllm_gfx_hardware import targets

GIB = 2**30


def target_of(made: Plan) -> str:
    """With no GPU of its own, as a front end has none, any of the build's targets will do to read the settings."""
    is_cpu = made.engine != "vllm" or made.request.local_size != 0 or not made.build.gpu_targets
    name = made.choice.runs_as or ("cpu" if is_cpu else made.build.gpu_targets[0])
    return targets.facts(name).name


def stamps(paths: Iterable[Path]) -> list[object]:
    """What changes when one of these files does."""
    return [(str(path.absolute()), path.stat().st_size, path.stat().st_mtime_ns) for path in sorted(paths)]


def identity(found: Repository) -> object:
    """A commit is the same on the Hub and in the cache, so a kept verdict outlasts an outage."""
    return found.commit or stamps(map(found.fetch, found.sizes))


def key(
    made: Plan, argv: list[str], asked: Question, found: Mapping[str, Repository], env: Mapping[str, str]
) -> str:
    package = Path(vllm_gfx.__file__).parent
    own = [
        file
        for part in ("trial", "models")
        for file in (package / part).rglob("*.*")
        if file.suffix != ".pyc"
    ]
    named = (word.rpartition("=")[2] for word in asked.flags)
    # Installing a package changes its folder.
    installed = [Path(sysconfig.get_path("purelib"))] if made.build.is_foreign else []
    watched = stamps([*own, *installed, *(Path(word) for word in named if os.path.isfile(word))])
    parts = (
        argv,
        made.build.manifest,
        asdict(asked),
        question.variables(env),
        watched,
        [*map(identity, found.values())],
    )
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]


def repositories(made: Plan, model: str, find: Finder) -> tuple[dict[str, Repository], list[str]]:
    """The model's own comes first. A draft or an adapter that cannot be read is left out, and named."""
    request, revision = made.request, made.request.text("--revision")
    needed = {
        model: revision,
        request.text("--hf-config-path") or model: revision,
        request.text("--tokenizer") or model: request.text("--tokenizer-revision") or revision,
    }
    found, missing = {name: find(name, at) for name, at in needed.items()}, []
    for name, at in filter(
        None, [question.draft(request), *((each, None) for each in question.adapters(request))]
    ):
        try:
            found[name] = find(name, at)
        except Unavailable as reason:
            missing.append(f"{name}, since {reason}")
    return found, missing


def tried(
    argv: list[str],
    asked: Question,
    found: Mapping[str, Repository],
    env: Mapping[str, str],
    progress: process.Progress,
) -> tuple[Verdict, bool]:
    """The verdict, and whether a later trial could find no more."""
    folders, failures = {}, []
    with tempfile.TemporaryDirectory(prefix="outline-") as scratch:
        for name, each in found.items():
            # vLLM goes by a name in places, as for a draft's method.
            folders[name] = Path(scratch, name) if each.header else each.fetch("")
            if each.header:
                progress(f"reading the small files of {name}")
                with_code = asked.has("--trust-remote-code")
                failures += outline.write(each, folders[name], with_code, asked.builds)
        places = {name: str(folder) for name, folder in folders.items()}
        verdict, has_ended = process.run(argv, replace(asked, folders=places), env, progress)
    if failures and verdict.refusal:  # The missing file may be the cause.
        verdict = replace(verdict, refusal="", support="unknown")
    verdict.refusal = redaction.text(verdict.refusal.replace(f"{scratch}/", ""))
    verdict.unchecked = [redaction.text(each) for each in (*failures[:3], *verdict.unchecked)]
    is_partial = any(each.outage and not repository.is_whole(each) for each in list(found.values())[:1])
    return verdict, has_ended and not failures and not is_partial


def verdict(
    made: Plan, checkpoint: Checkpoint, find: Finder, environ: Mapping[str, str], progress: process.Progress
) -> Verdict | None:
    """None where there is no engine to ask."""
    target, env, gpus = target_of(made), made.environment(environ), made.choice.gpus
    if target not in targets.table() or not (
        argv := process.command(made.build, made.engine, target, environ)
    ):
        return None
    found, missing = repositories(made, checkpoint.source, find)
    draft = question.draft(made.request)
    words = question.words(made.request, bool(gpus), with_draft=not draft or draft[0] in found)
    memory = min((round((gpu.memory_bytes or 0) / GIB) * GIB for gpu in gpus), default=None)
    asked = Question(target, checkpoint.source, words, {}, memory, builds=bool(gpus))
    kept = files.cache(environ) / "trials" / f"{key(made, argv, asked, found, env)}.json"
    try:
        result = Verdict(**json.loads(kept.read_bytes()))
    except (OSError, ValueError, TypeError):
        result, is_final = tried(argv, asked, found, env, progress)
        if is_final:
            with contextlib.suppress(OSError):
                kept.parent.mkdir(parents=True, exist_ok=True)
                files.replace(kept, json.dumps(asdict(result)))
    return replace(result, unchecked=[*missing, *result.unchecked])
