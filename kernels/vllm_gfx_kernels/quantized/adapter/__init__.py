"""The kernels and experts that our patches offer to vLLM's choosers."""
