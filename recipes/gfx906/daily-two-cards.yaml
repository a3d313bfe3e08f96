# To live with, on two 32 GB MI50s: a dense model, which is slower and more able.
# The launcher adds the parsers for tools and thinking, and the longest context that fits.
model: cyankiwi/Qwen3.8-27B-AWQ-INT4
tensor-parallel-size: 2
fast: true
max-num-seqs: 4
enable-prefix-caching: true
limit-mm-per-prompt: { image: 4, video: 0 }
mm-processor-kwargs: { max_pixels: 1048576 } # Larger images are scaled down, which leaves more for the context.
speculative-config:
  method: mtp
  num_speculative_tokens: 2
