"""A fake AMD GPU, on which vLLM's engine starts with no card. `gpu.FakeGpu` puts these parts together."""
