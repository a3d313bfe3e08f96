"""Keeps what a conversation's next turn resumes from in the prefix cache, while this turn is being answered.

A recurrent layer frees its state at the prompt's end as soon as the answer starts, and a sliding window frees
its blocks as it moves on. They would be the first to be reused, and then the whole prompt is computed again.
Here they are the last. They stay free, so no request ever waits for them.
"""

from collections import Counter
from collections.abc import Hashable
from typing import Any


class ResumePoints:
    """One for each of vLLM's block pools."""

    def __init__(self, free_blocks: Any) -> None:
        self.free_blocks = free_blocks
        self.of_request: dict[str, list[Hashable]] = {}
        self.hashes: Counter[Hashable] = Counter()

    def hold(self, request: Any, coordinator: Any) -> None:
        """Called before each step of a request. Once its prompt is computed, the cache is asked for that."""
        length, computed = (
            request.num_prompt_tokens,
            request.num_computed_tokens - request.num_in_flight_tokens,
        )
        if computed < length or request.request_id in self.of_request:
            return
        held = self.of_request[request.request_id] = []
        frees = [
            each.get_num_skipped_tokens(length + request.max_tokens) > 0
            for each in coordinator.single_type_managers
        ]
        if coordinator.block_pool.enable_caching and any(frees):
            groups, *_ = coordinator.find_longest_cache_hit(request.block_hashes, length)
            blocks = (
                block for group, is_freed in zip(groups, frees, strict=True) if is_freed for block in group
            )
            held += [block.block_hash for block in blocks if block.block_hash is not None]
            self.hashes.update(held)

    def release(self, request: Any, pool: Any) -> None:
        """They now count as used when the request's other blocks were."""
        held = self.of_request.pop(request.request_id, [])
        self.hashes -= Counter(held)
        for block in map(pool.cached_block_hash_to_block.get_one_block, held):
            if block is not None and block.ref_cnt == 0:
                self.postpone(block)

    def spare(self, count: int) -> None:
        """Called before the first `count` free blocks are reused."""
        block = self.free_blocks.fake_free_list_head.next_free_block
        for _ in range(self.free_blocks.num_free_blocks if self.hashes else 0):
            if not count:
                break
            following = block.next_free_block
            if block.block_hash in self.hashes:
                self.postpone(block)
            else:
                count -= 1
            block = following

    def postpone(self, block: Any) -> None:
        self.free_blocks.remove(block)
        self.free_blocks.append(block)
