"""Puts a folder in the place of a GGUF model in a plan, or says why the model cannot be served."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from vllm_gfx.findings import Finding
from vllm_gfx.gguf import config, folder, header, ollama, vision
from vllm_gfx.gguf.config import Settings
from vllm_gfx.gguf.folder import Part
from vllm_gfx.gguf.header import Damaged, Unknown
from vllm_gfx.gguf.tokenizer import TEMPLATE, Tokenizer
from vllm_gfx.launch import checkpoint, flags, gguf_files, offline, support
from vllm_gfx.launch.defaults import Addition
from vllm_gfx.launch.gguf_files import Refused
from vllm_gfx.launch.plan import Plan
from vllm_gfx.launch.repository import Finder, Repository, Unavailable
from vllm_gfx.launch.request import Request
from vllm_gfx.models import formats
from vllm_gfx.models.config import Model
from vllm_gfx.trial import ask

SETTINGS, TOKENIZER = "--hf-config-path", "--tokenizer"
ORIGINAL = f"pass {TOKENIZER} with the model that the file was made from, as a name on the Hub or a folder"
UNSUPPORTED, SAFETENSORS = "quantization-unsupported", "serve a safetensors checkpoint of it"


def needs_original(reason: str) -> Refused:
    return Refused("gguf-needs-original", reason, ORIGINAL)


def check(parts: Sequence[Part], request: Request) -> None:
    if any(part.header.types - header.TYPES.keys() for part in parts):
        message = (
            "The file has tensors of a type that we have no kernels for, such as NVFP4 or a ternary one."
        )
        raise Refused("gguf-unsupported", message, "serve another file of it, such as its Q4_K_M or Q8_0")
    try:
        folder.check_tensors(parts)
    except Unknown as reason:
        raise Refused(UNSUPPORTED, f"This GGUF file cannot be served: {reason}.", SAFETENSORS) from None
    if request.real("--cpu-offload-gb", 0) or request.integer("--offload-group-size", 0, least=0):
        message = "GGUF weights cannot be offloaded, since vLLM learns their size only as it loads them."
        raise Refused("flag-unsupported", message, f"drop the flag, or {SAFETENSORS}")


def original(request: Request, files: Repository, where: str, first: Part) -> str | None:
    """The last resort for what the file does not give. A card may name a fine-tune's base, whose template differs."""
    if named := request.text(TOKENIZER):
        if gguf_files.is_named(named):
            raise Refused("gguf-needs-original", f"{TOKENIZER} cannot name a GGUF file.", "drop the flag")
        return named
    if "config.json" in files.sizes and checkpoint.matching(files, "tokenizer*"):
        return where
    return None if first.header.values.get(TEMPLATE) else files.original


def settings(parts: Sequence[Part], request: Request, fallback: str | None, find: Finder) -> Settings:
    name = request.text(SETTINGS)
    try:
        if not name:
            return folder.own_settings(parts)
    except Unknown as reason:
        if not (name := fallback):
            raise needs_original(
                f"The settings cannot be taken from the GGUF file, since {reason}."
            ) from None
    try:
        model = Model(checkpoint.settings(checkpoint.bounded(find(name, None))))
    except (Unavailable, checkpoint.TooLarge) as reason:
        raise needs_original(f"The settings in {name} cannot be read: {str(reason).rstrip('.')}.") from None
    if differs := config.difference(parts[0].header, model):
        raise needs_original(f"The GGUF file and {name} are of different models: they differ in {differs}.")
    return {key: each for key, each in model.text.items() if not key.endswith("_config") or "layer" in key}


def tokenizer(part: Part, request: Request, fallback: str | None) -> Tokenizer | None:
    try:
        return Tokenizer(part.header)
    except Unknown as reason:
        if fallback or request.has("--skip-tokenizer-init"):
            return None
        raise needs_original(f"The tokenizer cannot be taken from the GGUF file, since {reason}.") from None


def lacks_template(part: Part, request: Request) -> bool:
    """Ollama keeps its own apart from the file, in Go's language. vLLM writes gpt-oss's chats without one."""
    has_own = part.header.values.get(TEMPLATE) or part.header.architecture == "gpt-oss"
    return not (has_own or request.has(TOKENIZER, "--chat-template"))


def no_images(why: str, fix: str) -> Finding:
    return Finding("gguf-no-images", "warning", f"Images are off: {why}.", f"# {fix}")


def mmproj(files: Repository, name: str, model: Part, text: Settings) -> tuple[Part | None, list[Finding]]:
    """The first that suits the model, and else why each does not."""
    reasons = []
    for each in (
        gguf_files.projectors(files, name) if model.header.architecture in dict(vision.MAKERS.keys()) else ()
    ):
        try:
            vision.tower((part := gguf_files.read(files, each)).header, model.header.architecture, text)
            if gguf_files.belongs(files, name, each, (model.header, part.header)):
                return part, [Finding("gguf-images", "info", f"Images are read with {each}.")]
            reasons.append(f"{each} may be another model's")
        except (Unknown, Damaged) as reason:
            reasons.append(f"{each} is not used, since {reason}")
    fix = "put the model and its own mmproj file into a folder by themselves"
    return None, [no_images(why, fix) for why in reasons[:1]]


def additions(request: Request, path: str, words: str | None) -> Iterator[Addition]:
    if words and not request.has(TOKENIZER):
        yield Addition((TOKENIZER, words), "the GGUF file has none that we can read")
    if not request.has("--served-model-name"):
        yield Addition(("--served-model-name", request.model), "clients ask for it by this name")
    if request.has(SETTINGS):
        yield Addition((SETTINGS, path), "it has those settings, and the file's tensors")


def with_folder(made: Plan, find: Finder, environ: Mapping[str, str]) -> Plan:
    request, (where, wanted) = made.request, gguf_files.place(made.request.model)
    files = find(where, request.text("--revision"))
    names = gguf_files.names_of(where, wanted, files)
    parts = folder.standard(stored := [gguf_files.read(files, name) for name in names])
    check(parts, request)
    fallback = original(request, files, where, parts[0])
    words = tokenizer(parts[0], request, fallback)
    text = folder.language_model(parts, settings(parts, request, fallback, find), words)
    sees = words and not request.has("--language-model-only")
    seeing, notes = mmproj(files, names[0], parts[0], text) if sees else (None, [])
    if sees and not notes and ollama.has_tower(stored[0].header):
        why = "the file has the vision tower in Ollama's form, which we do not read"
        notes.append(no_images(why, "serve a GGUF file that has an mmproj file beside it"))
    if words and lacks_template(parts[0], request):
        message = "Chat requests will be refused, because the GGUF file has no chat template."
        notes.append(Finding("gguf-no-template", "warning", message, f"# {ORIGINAL}"))
    origin = (where, files.commit) if files.commit else None
    path = str(folder.write(parts, text, words, environ, seeing, origin))
    added = list(additions(request, path, None if words else fallback))
    every = (*request.flags, *flags.scan([word for each in added for word in each.words]))
    kept = tuple(flag for flag in every if flag.name != SETTINGS)  # The trial goes by these.
    return replace(
        made,
        request=replace(request, words=offline.with_model(request.words, path), flags=kept, folder=path),
        additions=(*made.additions, *added),
    ).noting(*notes, *([offline.from_snapshot(where, files)] if files.outage else []))


def unpacked(made: Plan, find: Finder, environ: Mapping[str, str]) -> Plan:
    """A vLLM that we did not build has not our loader, so it gets the name as it was typed."""
    request, target = made.request, ask.target_of(made)
    if not gguf_files.is_named(request.model) or (
        support.GGUF_PLUGIN in made.build.versions and made.build.is_foreign
    ):
        return made
    where, wanted = gguf_files.place(request.model)
    try:
        if obstacle := support.gguf_obstacle(target, made.build):
            raise Refused(UNSUPPORTED, f"GGUF cannot run on {target}: {obstacle}.", SAFETENSORS)
        return with_folder(made, find, environ)
    except Unavailable as reason:
        refusal = Refused("gguf-not-found", f"{where} cannot be read: {reason}.", "check the name")
    except Damaged as reason:
        refusal = Refused("gguf-damaged", f"{wanted} cannot be read: {reason}.", "download it again")
    except OSError as error:
        message = f"{wanted} cannot be prepared, because of {error.filename}: {error.strerror}."
        refusal = Refused("gguf-not-found", message, "check the permissions, and the room in the cache")
    except Refused as error:
        refusal = error
    facts = replace(made.fit, format=formats.FORMATS[formats.GGUF], support="refused")
    return replace(made, fit=facts).noting(refusal.finding)
