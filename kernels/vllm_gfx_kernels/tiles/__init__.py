"""Launch parameters with which vLLM's own Triton kernels keep their values in registers.

They were chosen by compiling, for few spills, and tests/audit holds them to that. Where a delta net has no matrix
unit, the time model chose among those. A setting that vLLM timed on a chip comes before ours, and gfx11's decode
with heads of 256 is the one that it timed on a gfx1100.
"""

from dataclasses import dataclass

from vllm_gfx_hardware.targets import Target


@dataclass(frozen=True)
class Tile:
    """Of attention: so many query rows meet so many keys at a time, in a workgroup of so many waves."""

    rows: int
    keys: int
    waves: int


# The kinds of chip, by how a dot's operands lie in registers. On gfx11, both halves of a wave hold them all.
WIDE, NARROW = "no matrix unit, 64 lanes", "no matrix unit, 32 lanes"
GFX11, GFX12, CDNA = "gfx11", "gfx12", "CDNA"

# By the largest head size that each serves: the tile of a decode, and that of a prefill.
TRITON_ATTN = {
    WIDE: {
        128: (Tile(16, 16, 4), Tile(16, 16, 4)),
        192: (Tile(16, 8, 4), Tile(16, 8, 4)),  # MiMo-V2's DiffKV attention.
        512: (Tile(16, 16, 4), Tile(16, 16, 4)),
    },
    NARROW: {128: (Tile(16, 16, 8), Tile(16, 16, 8)), 512: (Tile(16, 16, 16), Tile(16, 16, 16))},
    GFX11: {
        64: (Tile(16, 32, 2), Tile(64, 32, 4)),
        128: (Tile(16, 16, 4), Tile(64, 16, 4)),
        256: (Tile(16, 16, 4), Tile(64, 16, 16)),
        512: (Tile(16, 16, 16), Tile(16, 16, 16)),
    },
    GFX12: {
        128: (Tile(16, 16, 2), Tile(64, 32, 4)),
        256: (Tile(16, 16, 4), Tile(32, 32, 4)),
        512: (Tile(16, 16, 16), Tile(32, 16, 16)),
    },
}
"""For what our own kernel does not take. gfx1100 and gfx1201 keep the tiles that vLLM timed on them."""
ROCM_ATTN = {
    **{chip: {512: Tile(16, 16, 4)} for chip in (WIDE, NARROW)},
    **{chip: {128: Tile(64, 16, 4), 512: Tile(32, 16, 8)} for chip in (GFX11, GFX12)},
}
# For heads over 128 on a CDNA with no fp8. The later ones hold vLLM's own tile in their registers.
ROCM_ATTN_ON_EARLY_CDNA = Tile(64, 32, 4)
# For Qwen3.8-Flash-Next and Qwen4. With no matrix unit a lane holds a whole head, so every tile spills a little.
SPARSE_ATTENTION = {WIDE: (8, 4), NARROW: (8, 8), GFX11: (16, 8), GFX12: (16, 4), CDNA: (16, 4)}
"""The keys of a tile, and the waves."""
SPARSE_SCORES = {WIDE: (64, 4), NARROW: (64, 8)}
"""The same for its indexer, where that scores one row at a time. Its tiled kernel would spill hundreds."""
MOST_SUMS_OF_A_WAVE = 2048
"""Of a product of 4-bit weights on RDNA 3, where the weights are decoded one at a time."""
EXPERTS = {
    chip: {"BLOCK_SIZE_M": 64, "BLOCK_SIZE_N": 64, "BLOCK_SIZE_K": 32, "num_warps": waves}
    for chip, waves in ((WIDE, 4), (NARROW, 8))
}
Settings = dict[str, tuple[tuple[str, ...], dict[str, tuple[int, ...]]]]
"""For each kernel that vLLM autotunes: the names of its block sizes, and those with its waves on each chip."""
DELTA_NET: Settings = {
    "chunk_local_cumsum_scalar_kernel": (
        (),
        {WIDE: (1,), NARROW: (2,), GFX11: (2,), GFX12: (2,), CDNA: (1,)},
    ),
    "chunk_scaled_dot_kkt_fwd_kernel": (
        ("BK",),
        {WIDE: (8, 2), NARROW: (8, 4), GFX11: (32, 4), GFX12: (32, 4), CDNA: (64, 4)},
    ),
    "merge_16x16_to_64x64_inverse_kernel": (
        (),
        {WIDE: (4,), NARROW: (8,), GFX11: (8,), GFX12: (4,), CDNA: (2,)},
    ),
    "recompute_w_u_fwd_kernel": ((), {WIDE: (4,), NARROW: (8,), GFX11: (8,), GFX12: (8,), CDNA: (4,)}),
    "chunk_gated_delta_rule_fwd_kernel_h_blockdim64": (
        ("BV",),
        {WIDE: (16, 4), NARROW: (16, 16), GFX11: (32, 8), GFX12: (32, 8), CDNA: (32, 4)},
    ),
    "chunk_fwd_kernel_o": (
        ("BK", "BV"),
        {WIDE: (8, 64, 4), NARROW: (8, 64, 8), GFX11: (32, 32, 4), GFX12: (32, 32, 4), CDNA: (64, 64, 4)},
    ),
}
# CDNA has the registers for most of vLLM's settings, and so keeps its choice among them.
BLOCKS = ("BLOCK_SIZE_M", "BLOCK_SIZE_N", "BLOCK_SIZE_K")
PRODUCT = {WIDE: (64, 64, 16, 4), NARROW: (64, 64, 16, 8), GFX11: (64, 64, 32, 8), GFX12: (64, 64, 32, 8)}
MAMBA: Settings = {
    "_chunk_cumsum_fwd_kernel": (("BLOCK_SIZE_H",), dict.fromkeys(PRODUCT, (4, 4))),
    "_chunk_state_fwd_kernel": (BLOCKS, {**PRODUCT}),
    "_state_passing_fwd_kernel": (("BLOCK_SIZE",), dict.fromkeys(PRODUCT, (512, 4))),
    "_bmm_chunk_fwd_kernel": (BLOCKS, {**PRODUCT}),
    "_chunk_scan_fwd_kernel": (BLOCKS, {**PRODUCT}),
}
# Arguments that a kernel's launcher sets, and that we replace.
LAUNCHER_SETTINGS = {
    "recompute_w_u_fwd_kernel": {chip: {"BK": 32, "BV": 32} for chip in (WIDE, NARROW, GFX11, GFX12)},
    # Above 128, the kernel takes a slice of the state at a time, and not all of it.
    "_chunk_scan_fwd_kernel": {chip: {"BLOCK_SIZE_DSTATE": 256} for chip in (WIDE, NARROW)},
}


def kind_of(gpu: Target) -> str:
    if gpu.lacks_matrix_unit:
        return WIDE if gpu.wave == 64 else NARROW
    if gpu.matrix == "mfma":
        return CDNA
    return GFX11 if gpu.fp8 == "none" else GFX12
