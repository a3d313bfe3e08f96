"""Paged causal attention with no matrix unit. README.md describes the kernels."""
