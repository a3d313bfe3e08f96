"""The fake GPU with its kernels interpreted: ours and Triton's run as machine code, and vLLM's others in torch."""

import importlib
import json
import weakref
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from dev.fake_gpu import gguf_hip, hip_host, in_torch, triton_launch, triton_offline
from dev.fake_gpu.checkout import Skipped
from dev.interpreter.memory import Array
from vllm_gfx.models import formats
from vllm_gfx.trial.fake_gpu import driver

KV_CACHE_BYTES = 2**28
ROCBLAS = ("linear", "matmul", "__matmul__", "mm", "addmm", "bmm", "baddbmm", "einsum")


@dataclass
class Tally:
    """What ran as machine code, and what ran in torch, by name."""

    launches: Counter[str] = field(default_factory=Counter)
    in_torch: Counter[str] = field(default_factory=Counter)
    instructions: int = 0

    def clear(self) -> None:
        self.launches.clear()
        self.in_torch.clear()
        self.instructions = 0


class Memory(driver.GpuIsHost):
    """Counts the products that a card would give to rocBLAS, and notes the memory whose address is taken."""

    def __init__(self, calls: Counter[str]) -> None:
        super().__init__()
        self.calls = calls
        self.addressed: weakref.WeakSet[torch.UntypedStorage] = weakref.WeakSet()

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        name = getattr(func, "__name__", "")
        if name in ROCBLAS:
            self.calls["rocBLAS"] += 1
        elif name == "data_ptr":
            self.addressed.add(args[0].untyped_storage())
        return super().__torch_function__(func, types, args, kwargs)

    def reachable(self) -> list[Array]:
        """What a kernel may reach through a pointer that it reads from memory."""
        return [torch.empty(0, dtype=torch.uint8).set_(storage).numpy() for storage in list(self.addressed)]


class Interpreted(Skipped):
    """Its tensors are real. `on_launch` gets the name of each kernel that has run."""

    memory: Memory

    def __init__(
        self, target: str, tally: Tally, on_launch: Callable[[str], object] = lambda _: None
    ) -> None:
        super().__init__(target)
        self.tally, self.on_launch, self.memory = tally, on_launch, Memory(tally.in_torch)

    def count(self, name: str, instructions: int) -> None:
        self.tally.launches[name] += 1
        self.tally.instructions += instructions
        self.on_launch(name)

    def declare(self, tree: Path) -> None:
        in_torch.install(tree, "CPU", self.tally.in_torch)

    def install_kernels(self) -> None:
        hip_host.install(self.target, lambda call: self.count(call.launch.function, call.counts.instructions))
        triton_offline.install(self.target)

    def reachable(self) -> list[Array]:
        return self.memory.reachable()

    def launched(self, launch: triton_offline.Launch) -> None:
        if min(launch.grid):
            with torch._C.DisableTorchFunction():
                counts = triton_launch.execute(launch, reachable=self.reachable())
                self.count(launch.name, counts.instructions)

    @contextmanager
    def running(self) -> Iterator[None]:
        with self.memory, triton_offline.listen(self.launched):
            yield


def is_gguf(model: str | Path) -> bool:
    settings = Path(model, "config.json")
    return (
        settings.is_file() and formats.quantization(json.loads(settings.read_text())).format == formats.GGUF
    )


@contextmanager
def start(
    model: str | Path,
    target: str,
    length: int,
    tally: Tally,
    on_launch: Callable[[], object] = lambda: None,
    tokenizer: str | None = None,
    **options: object,
) -> Iterator[Any]:
    """vLLM's `LLM`, for one request at a time, with up to `length` tokens in a step. It takes over the process."""
    gpu, llm = Interpreted(target, tally, lambda _: on_launch()), None
    if is_gguf(model):  # The plugin's kernels would take minutes over the warm-up.
        gguf_hip.install(target, gpu.count, lambda: llm is not None)
    gpu.take_over().prepare_engine()
    with gpu.running():
        llm = importlib.import_module("vllm").LLM(
            str(model),
            tokenizer=tokenizer,
            skip_tokenizer_init=tokenizer is None,
            enforce_eager=True,  # Inductor would compile for the CPU.
            enable_prefix_caching=False,
            max_model_len=-1,  # As much as the cache holds.
            max_num_seqs=1,
            max_num_batched_tokens=length,
            kv_cache_memory_bytes=KV_CACHE_BYTES,
            **options,
        )
        yield llm


def answer(llm: Any, prompt: list[int], tokens: int, logprobs: int | None) -> Any:
    """The greedy continuation, as a RequestOutput."""
    sampling = importlib.import_module("vllm").SamplingParams(
        temperature=0, max_tokens=tokens, logprobs=logprobs, detokenize=False
    )
    return llm.generate({"prompt_token_ids": prompt}, sampling, use_tqdm=False)[0]
