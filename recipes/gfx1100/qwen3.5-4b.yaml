# A hybrid model, whose attention blocks are not a power of two in size, on ROCM_ATTN.
model: Qwen/Qwen3.5-4B
attention-backend: ROCM_ATTN
max-model-len: 8192
max-num-seqs: 16
limit-mm-per-prompt: { image: 1, video: 0 }
reasoning-parser: qwen3
