# Gemma-4 31B in AWQ, with MTP.
model: cyankiwi/gemma-4-31B-it-AWQ-4bit
max-model-len: 4096
max-num-seqs: 1
enable-prefix-caching: false
limit-mm-per-prompt: { image: 1, video: 0 }
speculative-config:
  method: mtp
  model: google/gemma-4-31B-it-assistant
  num_speculative_tokens: 4
