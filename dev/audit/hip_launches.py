"""Which kernels each of vLLM's ROCm operators launches, and the sample of them that the audit compiles.

All the variants of a kernel lie inside one preprocessor guard, so a few show whether a chip has the kernel.
Where a guard depends on a parameter, the operator has a second name, such as paged_attention/fp8.
"""

from dataclasses import dataclass

from dev.setup.hip_build import Cut


@dataclass(frozen=True)
class Launch:
    """Kernels that an operator's host code launches: those of a source whose mangled names match."""

    operator: str
    source: str
    pattern: str = ""
    wave: int | None = None
    """Set where the host code launches them only on chips of this wave size."""


ALWAYS_USED = ("csrc/attention/merge_attn_states.cu", "csrc/cache_kernels.cu")
PAGED = "csrc/rocm/attention_paged_attn_h128_{}.cu"
SKINNY = "csrc/rocm/skinny_gemms_{}.cu"
SKINNY_HEADER = "csrc/rocm/skinny_gemms.cuh"
INT4 = "csrc/rocm/skinny_gemms_int4.cuh"

LAUNCHES = (
    Launch("LLMM1", SKINNY.format("llmm1")),
    Launch("wvSplitK", SKINNY.format("wvsplitk")),
    Launch("wvSplitKrc", SKINNY.format("wvsplitkrc")),
    Launch("wvSplitKQ", SKINNY.format("wvsplitkq")),
    Launch("swmmacGEMM", SKINNY.format("swmmac")),
    Launch("wvSplitK_int4_g", SKINNY.format("int4_n5")),
    Launch("wvSplitK_int4_g/wide", SKINNY.format("int4_n8")),
    Launch("wvSplitK_int8", SKINNY.format("int8_n5")),
    Launch("fused_moe_wvSplitK_int4_gemm", SKINNY.format("int4_moe_n4")),
    Launch("gptq_gemm_rdna3", "csrc/rocm/q_gemm_rdna3.cu"),
    Launch("gptq_gemm_rdna3", "csrc/rocm/q_gemm_rdna3_wmma.cu"),
    Launch("gptq_gemm_rdna3_wmma", "csrc/rocm/q_gemm_rdna3_wmma.cu"),
    Launch("moe_gptq_gemm_rdna3", "csrc/rocm/moe_q_gemm_rdna3.cu"),
    Launch("moe_q4_wmma_gemm_rdna3", "csrc/rocm/moe_q4_wmma_rdna3.cu"),
    Launch("moe_w4a8_decode_rdna3", "csrc/rocm/moe_w4a8_decode_rdna3.cu"),
    Launch("mxfp4_w4a8_gemv_rdna3", "csrc/rocm/mxfp4_w4a8_gemv_rdna3.cu"),
    Launch("rdna35_gdn_chunked", "csrc/rocm/rdna35_gdn_chunked.cu"),
    Launch("rdna_decode_attn", "rdna_attn/decode_d64_fp16.hip"),
    Launch("rdna_prefill_attn", "rdna_attn/prefill_d64_fp16.hip"),
    Launch("octave", "csrc/attention/octave_prefill_rdna3.cu", wave=32),
    Launch("octave", "csrc/attention/octave_prefill_cdna.cu", wave=64),
    Launch("paged_attention", PAGED.format("bf16_auto_bs16"), "_reduce_kernel|_mfma16_kernel"),
    Launch("paged_attention", PAGED.format("bf16_auto_bs16"), "_mfma4_kernel", wave=64),
    Launch("paged_attention", PAGED.format("f16_fp8_f16_bs32"), wave=64),
    Launch("paged_attention/fp8", PAGED.format("bf16_fp8_fp8_bs16")),
)

# What stays has the largest batch or ratio of query heads, no ALiBi, and the general tiles.
CUTS = (
    Cut(
        "csrc/rocm/attention_kernels.cuh",
        r"LAUNCH_CUSTOM_(ATTENTION_MFMA4\([123]\)|ATTENTION_MFMA16\((?!16)\d+\)|REDUCTION\((?!8)\d+\));"
        r"|CALL_CUSTOM_LAUNCHER\([^;]*true, MFMA_TYPE\);",
    ),
    Cut(SKINNY.format("wvsplitk"), r"WVSPLIT_TILE\(sYT, [1-4]\)"),
    Cut(SKINNY.format("wvsplitkq"), r"WVSPLITKQ\(16, [\d, ]*, [1-3]\)"),
    Cut(SKINNY.format("swmmac"), r"VLLM_DISPATCH_SWMMAC_[A-Z]+\([5-7], _HAS_BIAS\);"),
    Cut(INT4, r"\bWVSPLIT_INT4G_TILE\(sYT, N,", "WVSPLIT_INT4G_WIDE(N,"),
    Cut(INT4, r"WVSPLIT_INT4G_DISPATCH\(false\)", ";"),
    Cut(
        INT4,
        r"MOE_WVSPLIT_INT4G_TILE\(sYT, N\)",
        "MOE_WVSPLIT_INT4G_GS(4, 1, N)",
    ),
    Cut(INT4, r"\A", '#pragma clang diagnostic ignored "-Wunused-variable"\n'),  # Those that chose a tile.
    Cut("csrc/rocm/rdna_attn_instances.cuh", r"std::size\(k\w+Configs\)", "3"),
    # Debian's HIP 6.4 has no __syncwarp, and its clang stores no float in this way.
    Cut(SKINNY_HEADER, r"__syncwarp\(\)", "__builtin_amdgcn_wave_barrier()"),
    Cut(SKINNY_HEADER, r"__scoped_atomic_store_n\(&glbl", "__scoped_atomic_store_n((int*)&glbl"),
)
