"""Our GPU kernels for vLLM. Each folder has one: its source, its launcher, its adapter and its page."""
