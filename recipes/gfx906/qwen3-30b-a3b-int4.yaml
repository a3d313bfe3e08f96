# A 4-bit mixture of experts, for a 32 GB card.
model: Qwen/Qwen3-30B-A3B-GPTQ-Int4
dtype: float16
max-model-len: 4096
max-num-seqs: 16
gpu-memory-utilization: 0.95
attention-backend: TRITON_ATTN
