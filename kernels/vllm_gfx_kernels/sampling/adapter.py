"""vLLM's sampler, with our top-k and top-p. The draw and the verification of drafts stay vLLM's."""

from typing import Any

import torch
from torch import Tensor
from vllm.v1.worker.gpu.sample.sampler import Sampler
from vllm.v1.worker.gpu.spec_decode.rejection_sampler import RejectionSampler

from vllm_gfx_hardware import choice
from vllm_gfx_kernels.adapter import is_on
from vllm_gfx_kernels.sampling import launch


class GfxSampler(Sampler):  # type: ignore[misc]
    by_request = staticmethod(launch.by_request)
    count_drafts = staticmethod(launch.count_drafts)

    unwritten: Tensor | None = None
    """The marks that `screen` has left for top-k and top-p to write."""
    is_warm = False

    def is_cut(self, requests: Any) -> bool:
        states = self.sampling_states
        return bool(((states.top_k.np[requests] < states.vocab_size) | (states.top_p.np[requests] < 1)).any())

    def is_only_cut(self, requests: Any) -> bool:
        """Whether temperature, top-k and top-p are all that changes these requests' logits."""
        has_more = self.edits_logits[requests].any() or self.sampling_states.min_p.np[requests].any()
        return self.is_cut(requests) and self.needs_logits_processing[requests].any() and not has_more

    def screen(self, logits: Tensor, batch: Any, is_masked: bool, verifier: object) -> Tensor | None:
        """The rows that are not finite. The marks may be written only as the batch is sampled."""
        if not launch.takes(logits):
            return None
        spoiled = logits.new_empty(len(logits), dtype=torch.int32)
        is_next = not is_masked and (verifier is None or type(verifier) is RejectionSampler)
        if is_next and self.is_only_cut(batch.idx_mapping_np):
            self.unwritten = spoiled
        else:
            launch.screen(logits, spoiled)
        return spoiled

    def settings(self, rows: Tensor, has_temperature: bool) -> launch.Settings:
        states = self.sampling_states
        temperatures = states.temperature.gpu if has_temperature else None
        return launch.Settings(rows.long(), temperatures, states.top_k.gpu, states.top_p.gpu)

    def warm_up(self, logits: Tensor, rows: Tensor) -> None:
        """vLLM warms up with every kind of processing at once, and so would miss the usual path."""
        self.is_warm = True
        launch.truncate(logits[:1], self.settings(rows, True), logits.new_empty(1, dtype=torch.int32))

    def apply_sampling_params(
        self, logits: Tensor, rows: Tensor, batch: Tensor, requests: Any, *rest: Any, **options: bool
    ) -> Any:
        """`rows` has the request of each row. A long batch of drafts comes here a part at a time."""
        given = logits, rows, batch, requests, *rest
        if self.unwritten is not None:
            spoiled, later = self.unwritten[: len(logits)], self.unwritten[len(logits) :]
            self.unwritten = later if len(later) else None
            return launch.truncate(logits, self.settings(rows, True), spoiled)
        if options.get("skip_top_k_top_p") or not launch.takes(logits):
            return super().apply_sampling_params(*given, **options)
        if not self.is_warm:
            self.warm_up(logits, rows)
        processed = super().apply_sampling_params(*given, skip_top_k_top_p=True)
        if processed is logits or not self.is_cut(requests):
            return processed
        return launch.truncate(processed, self.settings(rows, False))

    def sample(
        self, logits: Tensor, rows: Tensor, batch: Tensor, requests: Any, pos: Tensor, *rest: Any, **_: bool
    ) -> Any:
        processed = self.apply_sampling_params(logits, rows, batch, requests, pos, *rest)
        return self._sample_random(processed, rows, requests, pos, None, None, False)


def sampler(**arguments: Any) -> Any:
    return (GfxSampler if is_on(choice.SAMPLING) else Sampler)(**arguments)
