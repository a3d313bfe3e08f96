# Gemma-4 E4B in AWQ, with Google's draft model for it, which vLLM drives by its MTP method.
model: cyankiwi/gemma-4-E4B-it-AWQ-INT4
max-model-len: 4096
max-num-seqs: 1
enable-prefix-caching: false
limit-mm-per-prompt: { image: 1, video: 0 }
speculative-config:
  method: mtp
  model: google/gemma-4-E4B-it-assistant
  num_speculative_tokens: 8
