# Text only: with no images or video, the vision tower takes no memory.
model: Qwen/Qwen3-VL-4B-Instruct
dtype: float16
max-model-len: 4096
gpu-memory-utilization: 0.95
limit-mm-per-prompt: { image: 0, video: 0 }
attention-backend: TRITON_ATTN
