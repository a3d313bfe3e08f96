"""Launch and check vLLM on AMD GPUs."""
