# For a card of 24 GB. The download is 19.5 GB. It takes only text, which leaves more for the context.
model: dbirks/Qwen3.8-27B-W4A16-AutoRound
fast: true
max-num-seqs: 4
enable-prefix-caching: true
language-model-only: true
