"""Loads the GGUF files that a folder from `vllm_gfx.gguf` lists."""
