"""HSA overrides and masks, on mock hosts."""

import pytest

from dev.fake_gpu.mock_host import MI50, RAPHAEL, RX_5700, RX_6700, RX_7900, Card

PLAIN = "HSA_OVERRIDE_GFX_VERSION"


def ours(plan):
    return {name: value for name, value in plan["env"].items() if name.startswith(PLAIN)}


@pytest.mark.parametrize(
    ("version", "built", "value"),
    [
        *((version, "gfx1030", "10.3.0") for version in range(100301, 100307)),
        (110001, "gfx1100", "11.0.0"),
        (110003, "gfx1100,gfx1102", "11.0.2"),
        (110502, "gfx1150", "11.5.0"),
        (110503, "gfx1150", "11.5.0"),
        (120000, "gfx1201", "12.0.1"),
        (120001, "gfx1200", "12.0.0"),
    ],
)
def test_safe_mappings(host, serve, version, built, value):
    plan = serve(host(Card(version)), built)
    assert plan.status == 0 and ours(plan) == {PLAIN: value}
    assert plan.ids("warning") == (["override-probable"] if version in (110003, 110503) else [])


@pytest.mark.parametrize(
    ("version", "built", "value"),
    [
        *((version, "gfx1100", "11.0.0") for version in (110002, 110003, 110500, 110501, 110502, 100300)),
        (100100, "gfx1030", "10.3.0"),
        (90000, "gfx906", "9.0.6"),
        (90006, "gfx908", "9.0.8"),
        (90008, "gfx90a", "9.0.10"),
        (90402, "gfx950", "9.5.0"),
    ],
)
def test_unsafe_mappings_are_neither_made_nor_kept(host, serve, version, built, value):
    root = host(Card(version))
    assert serve(root, built).status == 1 and not ours(serve(root, built))
    refused = serve(root, built, **{PLAIN: value})
    assert refused.status == 1 and f"{PLAIN}={value}" in refused.finding("override-unsafe")["message"]
    insisted = serve(root, built, "--allow-unsafe-override", **{PLAIN: value})
    assert insisted.status == 0 and "override-unsafe" in insisted.ids("warning") and not insisted["unset"]


def test_native_code_comes_first(host, serve):
    assert not ours(serve(host(Card(110001)), "gfx1100,gfx1101"))


@pytest.mark.parametrize("cpus", [1, 2])
def test_beside_another_gpu_the_override_is_per_node(host, serve, cpus):
    plan = serve(host(RX_7900, RX_6700, cpus=cpus), "gfx1030", ROCR_VISIBLE_DEVICES="1")
    assert ours(plan) == {f"{PLAIN}_{cpus + 1}": "10.3.0"}


def test_a_harmless_override_stays_and_the_igpu_it_relabels_is_hidden(host, serve):
    plan = serve(host(RAPHAEL, MI50), "gfx906", **{PLAIN: "9.0.6"})
    assert plan.status == 0 and plan.indices == [1] and not plan["unset"] and not ours(plan)


def test_a_forgotten_override_does_not_move_the_engine_to_the_igpu(host, serve):
    assert serve(host(RAPHAEL, MI50), "gfx906,gfx1030", **{PLAIN: "10.3.0"}).ids("error") == [
        "override-unsafe"
    ]


def test_a_safe_override_to_a_target_that_is_not_built(host, serve):
    assert serve(host(Card(110001)), "gfx1101", **{PLAIN: "11.0.0"}).ids("error") == ["override-not-built"]


def test_the_per_node_variable_wins(host, serve):
    assert serve(host(MI50), "gfx906", **{PLAIN: "10.3.0", f"{PLAIN}_1": "9.0.6"}).status == 0
    plan = serve(host(RX_5700), "gfx1030", **{f"{PLAIN}_0": "10.3.0"})
    assert plan.ids("warning") == ["override-unused"] and plan.ids("error") == ["target-unsupported"]


@pytest.mark.parametrize("name", [PLAIN, f"{PLAIN}_1"])
@pytest.mark.parametrize("value", ["", "gfx906", "9.0.a", "9.0.6\r", "906"])
def test_malformed_and_empty(host, serve, doctor, name, value):
    root = host(MI50)
    for outcome in (serve(root, "gfx906", **{name: value}), doctor(root, "gfx906", **{name: value})):
        finding = outcome.finding("override-malformed" if value else "override-empty")
        assert outcome.status == 1 and name in finding["message"] and finding["fix"] == f"unset {name}"
    assert serve(root, "gfx906", "--allow-unsafe-override", **{name: value}).status == 0


@pytest.mark.parametrize(
    ("env", "mask", "warnings"),
    [
        ({"ROCR": "3,1,2", "HIP": "2,0"}, "2,3", ["masks-stacked"]),
        ({"CUDA": "3,1"}, "3,1", []),
        ({"HIP": "1,2", "CUDA": "0,3"}, "1,2", ["masks-differ"]),
        ({"HIP": "2,1, 0"}, "2,1", ["mask-cut-short"]),
    ],
)
def test_masks_become_one(host, serve, env, mask, warnings):
    env = {f"{name}_VISIBLE_DEVICES": value for name, value in env.items()}
    plan = serve(host(*[MI50] * 4), "gfx906", "-tp", "2", **env)
    assert (plan["env"]["HIP_VISIBLE_DEVICES"], plan.ids("warning")) == (mask, warnings)
    assert set(plan["unset"]) == env.keys() - {"HIP_VISIBLE_DEVICES"}


def test_masks_that_leave_nothing(host, doctor):
    root = host(MI50, MI50)
    assert doctor(root, "gfx906", ROCR_VISIBLE_DEVICES="1", HIP_VISIBLE_DEVICES="1").ids("error") == [
        "masks-stacked"
    ]
    assert doctor(root, "gfx906", ROCR_VISIBLE_DEVICES="").ids("error") == ["mask-hides-all"]
