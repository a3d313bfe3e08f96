# For 32 GB or more with no matrix units or with slow memory, such as an MI50, a V620 or a Strix Halo.
# This mixture of experts reads 3B weights for each token. The download is 25.0 GB.
model: cyankiwi/Qwen3.6-35B-A3B-AWQ-4bit
fast: true
max-num-seqs: 4
enable-prefix-caching: true
limit-mm-per-prompt: { image: 4, video: 0 }
mm-processor-kwargs: { max_pixels: 1048576 } # Larger images are scaled down, which leaves more for the context.
speculative-config:
  method: mtp
  num_speculative_tokens: 2
