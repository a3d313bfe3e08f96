"""What vLLM's Qwen3.5 calls."""
