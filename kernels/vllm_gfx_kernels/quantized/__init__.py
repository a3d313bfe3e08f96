"""Products with 4-bit and 8-bit weights, dense and MoE. README.md describes the kernels."""
