"""lm_head in two passes. README.md describes them."""
