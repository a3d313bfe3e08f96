"""Top-k and top-p with no sort. README.md describes the kernels."""
