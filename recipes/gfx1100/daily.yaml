# To live with, on an RX 7900 XTX: a small model, which leaves room for a desktop and a long context.
# The launcher adds the parsers for tools and thinking, and the longest context that fits.
model: cyankiwi/Qwen3.5-9B-AWQ-4bit
max-num-seqs: 4
enable-prefix-caching: true
limit-mm-per-prompt: { image: 4, video: 0 }
mm-processor-kwargs: { max_pixels: 1048576 } # Larger pictures are scaled down, which leaves more for the context.
speculative-config:
  method: mtp
  num_speculative_tokens: 2
