"""vLLM's whole engine with no GPU: its tensors are in main memory, and its kernels are interpreted."""
