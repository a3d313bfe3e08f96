"""The patched vLLM and our kernels on an NVIDIA GPU, launched as on a gfx target."""
