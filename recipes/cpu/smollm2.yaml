# A 135M model on the CPU engine.
model: HuggingFaceTB/SmolLM2-135M-Instruct
revision: 12fd25f77366fa6b3b4b768ec3050bf629380bac
dtype: float32 # Many CPUs only emulate bf16.
max-model-len: 512
kv-cache-memory-bytes: 400000000
enable-prefix-caching: false
enforce-eager: true
