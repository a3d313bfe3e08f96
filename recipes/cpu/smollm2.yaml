# A 135M model on the CPU engine.
model: HuggingFaceTB/SmolLM2-135M-Instruct
dtype: float32 # Many CPUs only emulate bf16.
max-model-len: 512
kv-cache-memory-bytes: 400000000
enable-prefix-caching: false
enforce-eager: true
