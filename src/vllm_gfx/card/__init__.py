"""The launcher's side of what runs on a card: the first start's check, and `tune`. vllm_gfx_card does the work."""
