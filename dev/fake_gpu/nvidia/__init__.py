"""The patched engine and our kernels on an NVIDIA GPU, dispatched as on a gfx target."""
