"""The trial: vLLM's own engine builds a model with no GPU and no weights, and says what becomes of it."""
