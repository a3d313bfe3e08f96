"""Moves a checkout to another vLLM release, and resolves the wheel lock."""
