# For a card of 32 GB or more that has matrix units, such as the R9700. The download is 21.0 GB.
model: cyankiwi/Qwen3.8-27B-AWQ-INT4
fast: true
max-num-seqs: 4
enable-prefix-caching: true
limit-mm-per-prompt: { image: 4, video: 0 }
mm-processor-kwargs: { max_pixels: 1048576 } # Larger images are scaled down, which leaves more for the context.
speculative-config:
  method: mtp
  num_speculative_tokens: 2
