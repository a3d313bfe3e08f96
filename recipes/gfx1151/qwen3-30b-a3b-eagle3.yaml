# Qwen3-30B-A3B in AWQ, with an EAGLE-3 head.
model: cyankiwi/Qwen3-30B-A3B-Instruct-2507-AWQ-4bit
max-model-len: 4096
max-num-seqs: 1
enable-prefix-caching: false
speculative-config:
  method: eagle3
  model: RedHatAI/Qwen3-30B-A3B-Instruct-2507-speculator.eagle3
  num_speculative_tokens: 3
