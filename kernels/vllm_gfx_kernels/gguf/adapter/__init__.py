"""The methods of vLLM's layers that hold a GGUF file's weights."""
