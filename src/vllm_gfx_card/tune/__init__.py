"""What `vllm-gfx tune` runs on the card: the model with random weights, whose layers are timed with each candidate."""
