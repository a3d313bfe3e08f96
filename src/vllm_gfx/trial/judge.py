"""Takes a model through the stages of a start. Import it once the fake GPU, if there is one, has taken over."""

import traceback
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vllm.entrypoints.common import cli_args

from vllm_gfx.trial import faults, parsers, settings
from vllm_gfx.trial.verdict import Question, Verdict

if TYPE_CHECKING:
    from vllm_gfx.trial.fake_gpu.gpu import FakeGpu

VOCABULARIES = ("tokenizer.*", "tekken.json", "vocab.*", "*.tiktoken", "*.model")
PROCESSORS = ("*processor_config.json", "tekken.json")
WEIGHTS = ("*.safetensors", "*.bin", "*.pt")


def has(folder: str, *patterns: str) -> bool:
    return any(any(Path(folder).glob(pattern)) for pattern in patterns)


class Trial:
    """`report` gets the name of each stage as it begins, and the verdict so far."""

    def __init__(
        self, gpu: "FakeGpu | None", question: Question, report: Callable[[str, Verdict], None]
    ) -> None:
        self.gpu, self.question, self.report = gpu, question, report
        self.verdict, self.doing = Verdict(), ""
        self.lacks_tokenizer = False

    def begin(self, stage: str) -> None:
        self.doing = stage
        self.report(stage, self.verdict)

    @contextmanager
    def stage(self, name: str, may_refuse: bool = True) -> Iterator[None]:
        self.begin(name)
        try:
            yield
        except Exception as error:
            traceback.print_exc()
            if self.lacks_tokenizer and "tokenizer" in f"{error} {error.__cause__}".lower():
                self.verdict.unchecked.append(f"{self.doing}, since vLLM needs the tokenizer for that")
            elif may_refuse and faults.is_refusal(error, self.gpu.memory.readers if self.gpu else ()):
                self.verdict.refusal, self.verdict.support = faults.reason(error), "refused"
                self.verdict.is_draft_refused = faults.is_in_draft(error)
            else:
                self.verdict.unchecked.append(f"{self.doing}, since {faults.excuse(error)}")

    def arguments(self) -> Namespace:
        """With a folder in place of each repository."""
        found, folders = settings.parse(self.question.model, self.question.flags), self.question.folders
        found.served_model_name = [found.model]
        for holder, key in (
            *((vars(found), key) for key in ("model", "tokenizer", "hf_config_path", "spec_model")),
            (found.speculative_config or {}, "model"),
        ):
            if holder.get(key) in folders:
                holder[key] = folders[holder[key]]
        found.enable_auto_tool_choice = bool(found.tool_call_parser)
        cli_args.validate_parsed_serve_args(found)
        cli_args.init_parser_plugin(found)
        return found

    def leave_out_what_is_missing(self, arguments: Namespace) -> list[str]:
        """A folder may hold no more than a config.json. Returns what a model with encoders then lacks."""
        tokenizer = arguments.tokenizer or arguments.model
        if not (arguments.skip_tokenizer_init or has(tokenizer, "tokenizer_config.json", *VOCABULARIES)):
            arguments.skip_tokenizer_init = self.lacks_tokenizer = True
            self.verdict.no_tools = "the model's files have no tokenizer"
            self.verdict.unchecked.append("the chat template and the parsers, since there is no tokenizer")
        is_whole = has(tokenizer, *VOCABULARIES) and (
            has(arguments.model, *WEIGHTS) or Path(arguments.model).is_file()
        )
        has_processor = has(tokenizer, *VOCABULARIES) and has(arguments.model, *PROCESSORS)
        if is_whole or has_processor or arguments.language_model_only:
            return []
        arguments.language_model_only = True
        return ["the encoders of images and sound, and their size, since there is no processor"]

    def check_adapters(self, arguments: Namespace, config: Any) -> None:
        for adapter in arguments.lora_modules or () if config.lora_config else ():
            from vllm.lora.peft_helper import PEFTHelper

            if folder := self.question.folders.get(adapter.path):
                PEFTHelper.from_local_dir(folder, None).validate_legal(config.lora_config)

    def run(self) -> Verdict:
        verdict, config = self.verdict, None
        with self.stage("reading the settings"):
            arguments = self.arguments()
            for_encoders = self.leave_out_what_is_missing(arguments)
            config = settings.config(arguments, distributed_executor_backend="mp")
            model = config.model_config
            verdict.dtype = str(model.dtype).removeprefix("torch.")
            verdict.is_recurrent = model.is_hybrid or model.is_attention_free
            verdict.unchecked += for_encoders if model.is_multimodal_model else []
            if getattr(model.hf_config, "quantization_config", None) and not model.quantization:
                verdict.unchecked.append(
                    "its format, since vLLM ignores its quantization_config and expects 16 bits"
                )
            self.check_adapters(arguments, config)
        if config is None or verdict.refusal:
            verdict.no_tools = "no parser could be tried"
            return verdict
        if model.runner_type != "generate" or model.is_encoder_decoder:
            verdict.no_tools = ""
        elif not model.skip_tokenizer_init:
            has_vocabulary = has(model.tokenizer, *VOCABULARIES)
            with self.stage("choosing the parsers", may_refuse=has_vocabulary):
                verdict.no_tools = "no parser could be tried"
                given = arguments.structured_outputs_config.reasoning_parser
                has_own = bool(given) or self.question.has("--reasoning-parser")
                parsers.choose(config, arguments, has_own, verdict)
            arguments.skip_tokenizer_init = not has_vocabulary
        if self.gpu and self.question.builds and not verdict.refusal:
            with self.stage("building the model"):
                self.build(self.gpu, arguments)
        verdict.unchecked = list(dict.fromkeys(verdict.unchecked))
        return verdict

    def build(self, gpu: "FakeGpu", arguments: Namespace) -> None:
        from vllm_gfx.trial import loader, measure
        from vllm_gfx.trial.fake_gpu import operators

        gpu.prepare_engine()
        operators.require_vllms()
        loader.install(gpu, self.verdict.unchecked)
        if arguments.load_format not in ("dummy", "gguf", *loader.FORMATS):
            self.verdict.unchecked.append(
                f"{loader.WHAT}, since a trial reads only those of plain safetensors"
            )
            arguments.load_format = "dummy"
        measure.run(gpu, arguments, self.verdict, self.begin, self.question.image_prompt)


def run(gpu: "FakeGpu | None", question: Question, report: Callable[[str, Verdict], None]) -> Verdict:
    if gpu and question.memory_bytes:
        gpu.host.memory_bytes = question.memory_bytes
    return Trial(gpu, question, report).run()
