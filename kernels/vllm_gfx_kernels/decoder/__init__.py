"""The small launches of Qwen3.5's decoder layer, fused. README.md describes them."""
