"""Our reading of the masks and overrides, against what ROCm 7.2.4's HIP and ROCr did on a modelled host."""

import os
import sys
from types import SimpleNamespace

import pytest

from dev.fake_gpu import mock_host
from dev.fake_gpu.mock_host import MI50, NODES, RX_580, Card
from vllm_gfx_hardware import kfd, runtime, this_process
from vllm_gfx_hardware.runtime import CUDA as C
from vllm_gfx_hardware.runtime import HIP as H
from vllm_gfx_hardware.runtime import OVERRIDE
from vllm_gfx_hardware.runtime import ROCR as R

CARDS = (Card(90006, unique_id=0xAB10), Card(100301, unique_id=0xAB21), Card(110000, unique_id=0xCD32))
UUID = "GPU-000000000000ab21"
OBSERVED = [
    ({}, [0, 1, 2]),
    ({R: ""}, []),
    ({H: ""}, []),
    ({C: ""}, []),
    ({H: "", C: "1"}, []),
    ({H: "1", C: "2"}, [1]),
    ({C: "2,0"}, [2, 0]),
    ({R: "1", H: "1"}, []),
    ({R: "2,0", H: "1"}, [0]),
    ({R: "0,0,1"}, [0]),
    ({H: "0,0,1"}, [0, 1]),
    ({R: "0, 1"}, [0, 1]),
    ({H: "0, 1"}, [0]),
    ({R: "02"}, [2]),
    ({R: "0x1"}, [1]),
    ({H: "01"}, []),
    ({H: "-1"}, []),
    ({R: "0,7,1"}, [0]),
    ({H: "0,7,1"}, [0]),
    ({H: "1,"}, [1]),
    ({H: '"1"'}, [1]),
    ({H: UUID[:-2]}, [0]),
    ({R: UUID[:-2]}, []),
    ({H: UUID}, [1]),
    ({H: UUID.upper()}, []),
    ({R: UUID.upper()}, [1]),
    ({R: UUID.lower()}, [1]),
    ({OVERRIDE: "0.0.0"}, [0, 1, 2]),
    ({OVERRIDE: ""}, []),
    ({f"{OVERRIDE}_3": "gfx1100", R: "0"}, []),
    ({f"{OVERRIDE}_1": "9.0.9", H: "0"}, [1]),
    ({f"{OVERRIDE}_1": "9.0.9", R: "0"}, []),
]


def visible(root, env):
    return [gpu.index for gpu in runtime.visible(kfd.read(root).gpus, env)]


@pytest.mark.parametrize(("env", "expected"), OBSERVED, ids=str)
def test_what_the_real_runtime_left(tmp_path, env, expected):
    assert visible(mock_host.write(tmp_path, *CARDS), env) == expected


@pytest.mark.parametrize("version", [90009, 110700, 120500])
def test_an_unknown_chip_shifts_hips_numbers_and_not_rocrs(tmp_path, version):
    root = mock_host.write(tmp_path, Card(version), MI50)
    assert [visible(root, env) for env in ({H: "0"}, {H: "1"}, {R: "0"}, {R: "1"})] == [[1], [], [], [1]]


@pytest.mark.parametrize("env", [{}, {R: "1"}, {H: "1"}], ids=str)
def test_a_deprecated_doorbell_leaves_no_gpu(tmp_path, env):
    assert visible(mock_host.write(tmp_path, RX_580, MI50), env) == []


def test_a_nodes_own_override_wins(tmp_path):
    env = {OVERRIDE: "9.0.10", f"{OVERRIDE}_2": "0.0.0", f"{OVERRIDE}_3": "11.0.2"}
    gpus = kfd.read(mock_host.write(tmp_path, *CARDS)).gpus
    assert [runtime.runs_as(gpu, env) for gpu in gpus] == ["gfx90a", "gfx1031", "gfx1102"]


def test_the_engine_finds_amdsmis_handles_whatever_their_order(tmp_path, monkeypatch):
    topology = (mock_host.write(tmp_path, *CARDS) / NODES).parent
    monkeypatch.setattr(os, "environ", {"HSA_MODEL_TOPOLOGY": str(topology), R: "2,0", H: "1"})
    nodes = {"first": 2, "second": 3, "third": 1}
    amdsmi = SimpleNamespace(
        amdsmi_get_processor_handles=nodes.keys, amdsmi_get_gpu_kfd_info=lambda name: {"node_id": nodes[name]}
    )
    monkeypatch.setitem(sys.modules, "amdsmi", amdsmi)
    assert this_process.amdsmi_handles() == ["second", "third"]
    assert (this_process.target(), this_process.count()) == ("gfx906", 1)
