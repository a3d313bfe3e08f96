"""vLLM's kernels for a Mamba 2 prefill. On gfx906 and RDNA they have our launch parameters."""

import pytest

from vllm_gfx_card.mamba import Scan

pytestmark = pytest.mark.triton


@pytest.mark.parametrize("has_state", [False, True])
def test_a_prefill(has_state, compare):
    scan = Scan(300, has_state=has_state)
    compare(scan.prepare("cuda")(), scan.expected())
