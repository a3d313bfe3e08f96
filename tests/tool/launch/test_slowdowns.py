"""The cures for trouble that prints no error."""

import pytest

from dev.fake_gpu.mock_host import MI50, RX_7900, RX_9070

QUEUES, NO_PROFILER, STRATEGY = (
    "GPU_MAX_HW_QUEUES",
    "HSA_TOOLS_DISABLE_REGISTER",
    "--safetensors-load-strategy",
)


def test_one_rdna4_card_gets_one_queue(host, serve, doctor):
    root = host(RX_9070, RX_9070)
    assert serve(root, "gfx1201", "m")["env"][QUEUES] == "1"
    assert QUEUES not in serve(root, "gfx1201", "m", "-tp", "2")["env"]
    assert QUEUES not in serve(host(RX_7900), "gfx1100", "m")["env"]
    assert QUEUES in doctor(root, "gfx1201").finding("slow-without-variable")["message"]
    assert "half the speed" in doctor(root, "gfx1201", **{QUEUES: "4"}).finding("variable-risky")["message"]


def test_the_profiler_is_off_unless_it_is_wanted(host, serve, doctor, manifest):
    root = host(MI50)
    assert serve(root, "gfx906", "m")["env"][NO_PROFILER] == "1"
    assert NO_PROFILER not in serve(root, "gfx906", "m", "--profiler-config.profiler", "torch")["env"]
    assert NO_PROFILER not in serve(root, "gfx906", "m", ROCP_TOOL_LIBRARIES="a.so")["env"]
    for torch, expected in (("2.11.0", False), ("2.13.0+rocm7.2", True)):
        manifest(["gfx906"], torch=torch)
        assert ("idle-core-spins" in doctor(root, None).ids("info")) == expected


@pytest.mark.parametrize(
    ("kernel", "is_slow"),
    [
        *((kernel, True) for kernel in ("7.0.0-28-generic", "7.0.12-201.fc44.x86_64")),
        *(
            (kernel, False)
            for kernel in ("7.0.0-14-generic", "7.0.0-30-generic", "7.0.11", "7.0.1-28", "7.1.3")
        ),
    ],
)
def test_a_kernel_with_slow_copies_gets_unmapped_weights(host, serve, doctor, kernel, is_slow):
    root = host(RX_7900, kernel=kernel)
    assert serve(root, "gfx1100", "m").value(STRATEGY) == ("eager" if is_slow else None)
    assert serve(root, "gfx1100", "m", STRATEGY, "lazy").value(STRATEGY) == "lazy"
    assert ("slow-mapped-copies" in doctor(root, "gfx1100").ids("warning")) == is_slow
