"""The card's tests of our kernels under compute-sanitizer, since the interpreter cannot see a race."""

import os
import re
import shutil
import sys

import pytest

from dev.setup.workspace import ROOT

FOUND_SOMETHING = 9
# A graph cannot be captured while each tensor is an allocation of its own.
TESTS = {
    "dot-gemm": ("test_skinny_gemms.py", "test_wvsplitk_dot"),
    "quantized-a16": ("test_quantized.py", "test_every_dense_kernel and 1004 and a16"),
    "quantized-a8": ("test_quantized.py", "test_every_dense_kernel and 1004 and a8"),
    "experts": ("test_quantized.py", "gpt_oss or test_moe and (awq or fp8-g128)"),
    "attention": (
        "test_tuned_attention.py",
        "mixed and (Llama or 35B or Gemma) or window or latent or 8_bits",
    ),
    "shared-expert": ("test_quantized.py", "test_a_shared_expert"),
    "listed-experts": ("test_quantized.py", "test_experts_in_tiles"),
    "step": ("test_step.py", "test_a_kernel_matches_float64 and not (bfloat16 or 27B or head)"),
}
# What each tool must find once it is planted in the PTX: no barriers, and stores far from their place.
FAULTS = {
    "racecheck": (r"(?m)^\s*bar(rier)?\.sync.*", ""),
    "memcheck": (r"(st\.global\S+\s+\[%rd\d+)\]", r"\1+1073741824]"),
}


@pytest.fixture
def sanitize(run_as, tmp_path):
    def run(tool, file, chosen, **variables):
        sanitizer = ["compute-sanitizer", f"--tool={tool}", f"--error-exitcode={FOUND_SOMETHING}"]
        sanitizer += ["--kernel-name=kns=gfx", "--report-api-errors=no", "--print-limit=20"]
        tests = [
            ROOT / "src/vllm_gfx_card" / file,
            "-k",
            chosen,
            "-pvllm_gfx_card.upstream",
            "--card=gfx906",
            "-q",
            "--tb=short",
        ]
        command = [*sanitizer, sys.executable, "-m", "pytest", "-pno:cacheprovider", *tests]
        return run_as("gfx906", *command, PYTORCH_NO_CUDA_MEMORY_CACHING="1", **variables)

    return run


@pytest.mark.parametrize("tool", FAULTS)
@pytest.mark.parametrize("kernel", TESTS)
def test_a_kernel_is_clean(kernel, tool, sanitize):
    done = sanitize(tool, *TESTS[kernel])
    assert done.returncode == 0, done.stdout[-8000:]
    print(*re.findall(r".*(?:passed|SUMMARY).*", done.stdout), sep="\n")
    assert re.search(r"SUMMARY: 0 (errors|hazards)", done.stdout)
    assert " passed" in done.stdout and " skipped" not in done.stdout


@pytest.mark.parametrize("tool", FAULTS)
def test_a_planted_fault_is_found(tool, sanitize, tmp_path):
    ptx = shutil.copytree(os.environ["VLLM_GFX_NVIDIA_KERNELS"], tmp_path / "kernels") / "dot_gemm.ptx"
    ptx.write_text(re.sub(*FAULTS[tool], ptx.read_text()))
    chosen = "test_wvsplitk_dot and 1001 and 4104"
    done = sanitize(tool, "test_skinny_gemms.py", chosen, VLLM_GFX_NVIDIA_KERNELS=str(ptx.parent))
    assert re.search(r"Race reported|Invalid __global__ write", done.stdout), done.stdout[-8000:]
    assert done.returncode != 0
