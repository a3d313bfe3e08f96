# Qwen3.6-35B-A3B in W4A16, with images and MTP. Name your checkpoint: vllm-gfx serve FOLDER --config THIS_FILE
max-model-len: 4096
max-num-seqs: 1
enable-prefix-caching: false
limit-mm-per-prompt: { image: 1, video: 0 }
speculative-config:
  method: mtp
  num_speculative_tokens: 2
