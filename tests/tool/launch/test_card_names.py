import pytest

from vllm_gfx.card_names import search
from vllm_gfx_hardware import targets

AMD = "Advanced Micro Devices, Inc. [AMD/ATI]"
NAMES = {
    "gfx906": [
        *("mi50", "MI-50 32GB", "2xMI50", "mi50x4", "Radeon Pro VII", "radeonvii", "Radeon Pro Vega II Duo"),
        *(f"{AMD} Vega 20 (rev 02)", "66a1", "0x66A1", "amdgcn-amd-amdhsa--gfx906:sramecc+:xnack-", "906"),
    ],
    "gfx90a": ["AMD Instinct MI250X", "GFX90A", "Aldebaran/MI200", "CDNA2"],
    "gfx942": [
        "mi300",
        "MI308X",
        "AMD_Instinct_MI300X_HF",
        f"c1:00.0 Processing accelerators: {AMD} Device 74b5",
    ],
    "gfx950": ["Aqua Vanjaram [Instinct MI355X]"],
    "gfx942 gfx950": ["Aqua Vanjaram"],
    "gfx900": ["MI25", "Radeon RX Vega 64"],
    "gfx803": ["Sapphire RX 580 8GB"],
    "gfx1030": ["RX 6800", "sienna_cichlid", "Radeon Pro W6900X"],
    "gfx1031": ["rx 6700 xt", "RX 6800M", "RX 6800 M", "RX 6750 GRE 12 GB", "ASUS ROG Strix RX 6700 XT"],
    "gfx1032": ["RX 6800S", "RX 6600M", "RX 6750 GRE 10GB"],
    "gfx1031 gfx1032": ["6750 GRE"],
    "gfx1035": ["AMD Ryzen 7 6800H with Radeon Graphics", "6800U"],
    "gfx1036": ["Ryzen 5 7600X", "Ryzen 5 7600", "AMD Ryzen 9 7900 12-Core Processor"],
    "gfx1100": [
        *("RX 7900 XTX", "7900xtx", "rx7900xtx", "7900", "navi31", "Radeon™ RX\N{NO-BREAK SPACE}7900 GRE"),
        *("Navi 31 [Radeon RX 7900 XT/7900 XTX]", "03:00.0 0300: 1002:744c (rev c8)", "Intel i7, 7900 XTX"),
        r"PCI\VEN_1002&DEV_744C",
    ],
    "gfx1101": ["Radeon PRO W7700", "V710", "RX 7700"],
    "gfx1102": ["RX 7700S", "7600M XT"],
    "gfx1103": [
        *("AMD Ryzen 7 7840HS w/ Radeon 780M Graphics", "Ryzen 7 PRO 8700G", "8845hs", "Ryzen 7 H 255"),
        *("Radeon(TM) 740M", f"{AMD} Phoenix1 (rev c4)", "Hawk Point", "Ryzen Z1 Extreme"),
    ],
    "gfx1150": ["Ryzen AI 9 HX PRO 370", "HX370", "Strix [Radeon 880M / 890M]", "Z2 Extreme"],
    "gfx1151": [
        "strix-halo",
        "halo",
        "RYZEN AI MAX+ PRO 395",
        "Ryzen AI Max 385",
        "AI Max+395",
        "Radeon 8040S",
    ],
    "gfx1152": ["Krackan [Radeon 840M / 860M Graphics]", "Ryzen AI 7 350"],
    "gfx1153": ["Krackan2 [Radeon 820M / 840M Graphics]"],
    "gfx1200 gfx1201": ["RDNA4"],
    "gfx1201": ["Radeon AI PRO R9700", f"{AMD} Device 7551", "Device [1002:7551]"],
    "gfx906 gfx1100": ["MI50 + RX 7900 XTX"],
    "cpu": ["cpu"],
    "": [
        *("GTX 780M", "NVIDIA Corporation GK104M [GeForce GTX 780M]", "GeForce 820M", "RTX 4090", "RTX 5500"),
        *(
            "Radeon HD 7900",
            "Thames [Radeon HD 7500M/7600M Series]",
            "RV200 [Radeon 7500]",
            "GeForce 6800 XT",
        ),
        *("Ryzen 5 5600", "Ryzen 5 7500F", "Intel Corporation Device 1902", "mi500", "xt", "[/]", ""),
    ],
}


@pytest.mark.parametrize(("typed", "expected"), [(name, key) for key, each in NAMES.items() for name in each])
def test_what_is_my_card(typed, expected):
    assert [chip.name for chip in search(typed)] == expected.split()


def test_all_of_lspci_names_only_the_gpus():
    listing = f"""\
00:00.0 Host bridge: Advanced Micro Devices, Inc. [AMD] Raphael/Granite Ridge Root Complex
01:00.0 PCI bridge: {AMD} Navi 10 XL Upstream Port of PCI Express Switch (rev 11)
03:00.0 VGA compatible controller: {AMD} Navi 32 [Radeon RX 7700 XT / 7800 XT] (rev c8)
\tSubsystem: Sapphire Technology Limited Device 7551
03:00.1 Audio device: {AMD} Navi 31 HDMI/DP Audio
05:00.0 VGA compatible controller: ASPEED Technology, Inc. Device 1900
"""
    assert [chip.name for chip in search(listing)] == ["gfx1101"]


def test_every_name_in_the_table_finds_its_chip():
    for chip in targets.chips().values():
        ids = [f"1002:{device:04x}" for device in chip.device_ids]
        for name in (chip.name, *chip.products, *ids, *(f"AMD Ryzen 7 {each}" for each in chip.processors)):
            assert search(name) == [chip], name
        assert all(chip in search(name) for name in chip.other_names), chip.name
        assert chip.compatible in (None, *targets.gpu_targets())
        assert ids or not (chip.compatible or chip.name in targets.gpu_targets()), chip.name
