"""Tells an error that a real start would have too from one that the fake GPU may have caused."""

import dis
import linecache
import re
import traceback
from collections.abc import Collection, Iterator
from types import CodeType, TracebackType

JUDGES = ("vllm", "vllm_gfx_kernels", "transformers", "compressed_tensors", "flash_attn")
"""The packages whose own checks count. torch's do not, since it knows that there is no GPU."""
ALWAYS = re.compile(r"BadFlag|NoKernel|(StrictDataclass\w+)?ValidationError|OutOfResources|CompilationError")
"""The names of errors that are always a refusal. A strict dataclass is a config.json, as transformers checks it."""
ABOUT_THE_FAKE = re.compile(
    r"\.device\b|is_cpu|is_pinned|data_ptr|failed to be inspected|OFFLINE|Invalid repository ID|connect to"
)
NOT_JSON = "is not a valid JSON file"
LONGEST_REASON = 600


def steps(error: BaseException) -> Iterator[TracebackType]:
    step = error.__traceback__
    while step:
        yield step
        step = step.tb_next


def is_a_check(error: BaseException, readers: Collection[CodeType]) -> bool:
    """Whether a `raise` or an `assert` of the engine's made it, which looked at no tensor's values or place."""
    *_, last = steps(error)
    code, module = last.tb_frame.f_code, str(last.tb_frame.f_globals.get("__name__"))
    if module.partition(".")[0] not in JUDGES and not module.startswith("vllm_gfx.engine"):
        return False
    if isinstance(error, ModuleNotFoundError):
        return not str(error.name).startswith("vllm")
    condition = linecache.getlines(code.co_filename)[max(last.tb_lineno - 6, 0) : last.tb_lineno + 1]
    is_raised = dis.opname[code.co_code[last.tb_lasti]] == "RAISE_VARARGS"
    return is_raised and code not in readers and not ABOUT_THE_FAKE.search("".join(condition))


def is_a_mismatch(error: BaseException) -> bool:
    """Whether a tensor of the checkpoint has no place in the model, or another shape."""
    is_loading = any(step.tb_frame.f_code.co_name == "load_weights" for step in list(steps(error))[1:])
    *_, last = steps(error)
    if isinstance(error, KeyError):
        return last.tb_frame.f_code.co_name == "load_weights"
    return is_loading and bool(re.search(r"must match the size|exceeds dimension size|broadcast", str(error)))


def is_refusal(error: BaseException, readers: Collection[CodeType] = ()) -> bool:
    """`readers` are the functions that have read values, which a trial does not have."""
    if NOT_JSON in str(error):
        return True
    # A file may be missing only from our copy.
    if isinstance(error, OSError) or ABOUT_THE_FAKE.search(str(error)) or not error.__traceback__:
        return False
    if ALWAYS.fullmatch(type(error).__name__) or re.match(
        r"'_OpNamespace' '_(C|moe_C|rocm_C)\w*' object", str(error)
    ):
        return True
    has_sound_cause = error.__cause__ is None or is_refusal(error.__cause__, readers)
    return has_sound_cause and (is_a_check(error, readers) or is_a_mismatch(error))


def is_in_draft(error: BaseException) -> bool:
    files = (step.tb_frame.f_code.co_filename for step in steps(error))
    return any("/spec_decode/" in file or file.endswith("config/speculative.py") for file in files)


def excuse(error: BaseException) -> str:
    """Why an error that is no refusal ended a stage."""
    if isinstance(error, OSError) and (file := re.search(r"containing an? (\S+\.json) file", str(error))):
        return f"vLLM needs this model's {file[1]} for that, and it is not there"
    return f"the trial cannot do it for this model ({type(error).__name__}: {reason(error)})"


def reason(error: BaseException) -> str:
    """One line, after the name of the Triton kernel that it is about."""
    holders = (step.tb_frame.f_locals.get("self") for step in steps(error))
    kernel = next(
        (f"{vars(each)['fn'].__name__}: " for each in holders if type(each).__name__ == "JITFunction"), ""
    )
    while error.__cause__ and type(error).__name__ == "CompilationError":
        error = error.__cause__
    text = str(getattr(error, "error_message", None) or error)
    if errors := getattr(error, "errors", None):
        text = errors()[0]["msg"].removeprefix("Value error, ")
    elif isinstance(error, KeyError) and is_a_mismatch(error):
        text = f"the model has no parameter for the checkpoint's {error}"
    elif not text:
        *_, last = traceback.extract_tb(error.__traceback__)
        text = f"{last.name} stops at `{last.line}`"
    text = re.split(
        r" (?:Supported architectures|The available parameters|You can (?:inspect|update)|Reasons:$)",
        " ".join(text.split()),
    )[0]
    return kernel + (
        text[:LONGEST_REASON].rpartition(" ")[0] + " ..." if text[LONGEST_REASON:] else text.rstrip(".")
    )
