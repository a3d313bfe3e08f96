"""One rank of the probe, run by the engine's Python: allreduce.py BACKEND ADDRESS WORLD RANK DEVICE"""

import sys

import torch
from torch import distributed

from vllm_gfx.engine import stores

SIZES = (1, 4096, 2**22)
"""RCCL chooses its protocol by a message's size."""
ROUNDS = 4


def main(backend: str, address: str, world: int, rank: int, device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.set_device(device)
    _held = stores.for_rendezvous(address, rank)
    distributed.init_process_group(backend, init_method=address, world_size=world, rank=rank)
    for size in SIZES * ROUNDS:
        values = torch.full([size], rank + 1.0, device=device)
        distributed.all_reduce(values)
        if not bool((values == world * (world + 1) / 2).all()):
            sys.exit(f"an all-reduce of {size} values gave a wrong sum")
    distributed.destroy_process_group()


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]), int(sys.argv[4]), torch.device(sys.argv[5]))
