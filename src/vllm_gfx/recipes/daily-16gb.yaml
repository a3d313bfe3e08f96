# For a card of 16 or 20 GB. The download is 9.1 GB.
model: cyankiwi/Qwen3.5-9B-AWQ-4bit
fast: true
max-num-seqs: 4
enable-prefix-caching: true
limit-mm-per-prompt: { image: 4, video: 0 }
mm-processor-kwargs: { max_pixels: 1048576 } # Larger images are scaled down, which leaves more for the context.
