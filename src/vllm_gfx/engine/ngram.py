"""N-gram speculative decoding for the CPU engine, whose model runner has no speculation of its own.

A draft is the text that followed the last few tokens when they occurred before. The model samples at every
position of it, and its tokens are kept up to the first that differs, so the answer is the same as with no draft.
"""

import dataclasses
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from vllm.v1.outputs import DraftTokenIds
from vllm.v1.worker.cpu.standalone_model_runner import StandaloneCPUModelRunner

from vllm_gfx.engine import finite


def draft(tokens: NDArray[np.int32], shortest: int, longest: int, count: int) -> list[int]:
    """Up to `count` tokens that followed the first occurrence of the longest ending that has one."""
    for length in range(min(longest, len(tokens) - 1), shortest - 1, -1):
        windows = np.lib.stride_tricks.sliding_window_view(tokens[:-1], length)
        if len(starts := np.flatnonzero((windows == tokens[-length:]).all(axis=1))):
            return [int(token) for token in tokens[starts[0] + length :][:count]]
    return []


class NgramRunner(StandaloneCPUModelRunner):  # type: ignore[misc]
    def load_model(self, *arguments: Any, **options: Any) -> None:
        super().load_model(*arguments, **options)
        self.settings = self.vllm_config.speculative_config
        self.decode_query_len = 1 + self.settings.num_speculative_tokens
        self.structured_outputs_worker.mask_stride = self.decode_query_len
        self.drafts: dict[str, list[int]] = {}

    def prepare_inputs(self, scheduler_output: Any, batch_req_state: Any) -> Any:
        """The batch, with each draft after its request's last token, and a row of logits for each of those."""
        batch = super().prepare_inputs(scheduler_output, batch_req_state)
        scheduled = scheduler_output.scheduled_spec_decode_tokens
        self.drafts = {request: scheduled.get(request, []) for request in batch.req_ids}
        rows = []
        for tokens, state, end in zip(
            self.drafts.values(), batch.idx_mapping_np, batch.query_start_loc_np[1:], strict=True
        ):
            start = end - len(tokens) - 1
            batch.input_ids[start] = self.req_states.all_token_ids[state, batch.positions[start]]
            # The scheduler pads with -1, which no sampled token equals.
            batch.input_ids[start + 1 : end] = torch.tensor(tokens).clamp(min=0)
            rows.append(torch.arange(start, end))
        counts = torch.tensor([len(each) for each in rows])
        bounds = torch.nn.functional.pad(counts.cumsum(0), (1, 0)).int()
        return dataclasses.replace(
            batch,
            logits_indices=torch.cat(rows),
            cu_num_logits=bounds,
            cu_num_logits_np=bounds.numpy(),
            expanded_idx_mapping=batch.idx_mapping.repeat_interleave(counts),
            expanded_local_pos=torch.cat([each - each[0] for each in rows]).int(),
        )

    def sample(self, hidden_states: torch.Tensor, batch: Any, grammar: Any) -> tuple[Any, Any, Any]:
        output, sampled, rejected = super().sample(hidden_states, batch, grammar)
        bounds = batch.cu_num_logits
        by_request = output.sampled_token_ids.flatten().split(bounds.diff().tolist())
        for row, (guesses, tokens) in enumerate(zip(self.drafts.values(), by_request, strict=True)):
            accepted = (tokens[:-1] == torch.tensor(guesses)).cumprod(0).sum()
            sampled[row] += accepted
            rejected[row] -= accepted
        output.sampled_token_ids = torch.nn.utils.rnn.pad_sequence(list(by_request), batch_first=True)
        output.num_nans = finite.by_request(output.num_nans, bounds[:-1], sampled)
        return output, sampled, rejected

    def take_draft_token_ids(self) -> DraftTokenIds:
        states, settings = self.req_states, self.settings
        limits = settings.prompt_lookup_min, settings.prompt_lookup_max, settings.num_speculative_tokens
        rows = {request: states.req_id_to_index.get(request) for request in self.drafts}
        found = {
            request: draft(states.all_token_ids[row, : states.total_len[row]].numpy(), *limits)
            for request, row in rows.items()
            if row is not None
        }
        return DraftTokenIds(list(found), list(found.values()))
