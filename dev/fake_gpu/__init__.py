"""A fake AMD GPU for vLLM and Triton."""
