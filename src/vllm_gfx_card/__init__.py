"""The checks on the card: a pytest suite for the installed vLLM, and the program that reports on it."""

import importlib

# Before torch, which brings ROCm's LLVM: loaded second, Triton binds to that one and crashes.
importlib.import_module("triton")
