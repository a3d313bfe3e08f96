"""The linear layers of Qwen3-4B and Qwen3-30B-A3B, as outputs and inputs."""

QUANTISABLE = {
    "Qwen3-4B qkv": (6144, 2560),
    "Qwen3-4B o": (2560, 4096),
    "Qwen3-4B gate_up": (19456, 2560),
    "Qwen3-4B down": (2560, 9728),
    "Qwen3-30B-A3B qkv": (5120, 2048),
    "Qwen3-30B-A3B o": (2048, 4096),
}
LAYERS = QUANTISABLE | {"Qwen3-30B-A3B router": (128, 2048)}
