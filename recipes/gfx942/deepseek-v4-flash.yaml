# It needs AITER. Run `nix run .#update -- --aiter` once, which adds it to the build.
model: deepseek-ai/DeepSeek-V4-Flash
tensor-parallel-size: 4
gpu-memory-utilization: 0.85
kv-cache-dtype: fp8_e4m3
block-size: 256
max-model-len: 132096
max-num-batched-tokens: 16384
max-num-seqs: 156
async-scheduling: true
enable-prefix-caching: false
tokenizer-mode: deepseek_v4
reasoning-parser: deepseek_v4
tool-call-parser: deepseek_v4
enable-auto-tool-choice: true
