# For a card of 8 or 12 GB. The download is 4.0 GB. It takes only text, which leaves more for the context.
model: cyankiwi/Qwen3.5-4B-AWQ-4bit
fast: true
max-num-seqs: 4
enable-prefix-caching: true
language-model-only: true
