"""Reads a GGUF file's header, and writes from it the folder that vLLM serves in the file's place."""
