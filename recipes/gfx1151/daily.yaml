# To live with, on a Strix Halo that gives its GPU 48 GB or more: a mixture of experts, which suits its slow memory.
# The launcher adds the parsers for tools and thinking, and the longest context that fits.
model: Qwen/Qwen3.5-35B-A3B-GPTQ-Int4
max-num-seqs: 4
enable-prefix-caching: true
limit-mm-per-prompt: { image: 4, video: 0 }
mm-processor-kwargs: { max_pixels: 1048576 } # Larger pictures are scaled down, which leaves more for the context.
speculative-config:
  method: mtp
  num_speculative_tokens: 2
