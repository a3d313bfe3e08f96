"""The card's worker on an NVIDIA GPU. With the argument `planted`, the tuner also finds the planted setting."""

import sys

from dev.fake_gpu import planted
from vllm_gfx.trial.fake_gpu import device
from vllm_gfx_card import worker

if __name__ == "__main__":
    device.inspect_models_here()
    if "planted" in sys.argv[1:]:
        planted.install()
    worker.main()
