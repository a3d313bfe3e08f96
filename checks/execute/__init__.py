"""Tests that run gfx906 machine code in the wave64 interpreter, and what connects it to vLLM."""
