import hashlib
import random
import re
import struct
import zlib

import pytest

from dev.setup import hip
from dev.setup.workspace import run
from vllm_gfx import codeobject
from vllm_gfx.codeobject import Unreadable, container, elf

COMPRESS = "--offload-compress"


def kernels(path):
    (code,) = codeobject.read(path)
    return {kernel.name: kernel for kernel in code.kernels}


def contents(path):
    return sorted((code.target, code.kernels) for code in codeobject.read(path) if len(code.kernels) > 1)


@pytest.mark.parametrize("chip", ["gfx906", "gfx942", "gfx1030", "gfx1151", "gfx1201"])
def test_stubs_are_told_from_kernels_in_each_encoding(compiled, chip):
    found = kernels(compiled(chip))
    assert len(found) == 9
    assert {name for name, kernel in found.items() if kernel.stub} == {"asserts", "traps", "empty"}
    assert {name for name, kernel in found.items() if kernel.asserts} == {"asserts", "checks_then_fills"}


def test_figures_are_those_that_the_compiler_prints(compiled):
    folder = compiled("gfx906").parent
    command = hip.toolchain().device_command("gfx906")
    listing = run(*command, "-O3", "-S", "-o", "-", folder / "kernel.hip")
    entry = next(part for part in listing.split("  - .a") if re.search(r"\.name: +spills", part))
    printed = {key: int(value) for key, value in re.findall(r"\.(\w+): +(\d+)$", entry, re.MULTILINE)}
    kernel = kernels(compiled("gfx906"))["spills"]
    assert kernel.vgpr_spills == printed["vgpr_spill_count"] > 0
    assert kernel.scratch_bytes == printed["private_segment_fixed_size"] > 0
    assert (kernel.vgprs, kernel.sgprs, kernel.wave) == (printed["vgpr_count"], printed["sgpr_count"], 64)


def test_variants_of_a_template_share_a_function_name(compiled):
    found = kernels(compiled("gfx1151")).values()
    assert sorted(kernel.lds_bytes for kernel in found if kernel.function == "demo::reverses") == [256, 1024]


@pytest.mark.parametrize(
    ("symbol", "name"),
    [
        ("_Z12wvSplitK_hf_I6__halfLi64EEviPT_", "wvSplitK_hf_"),
        ("_ZL4tiny3Foo", "tiny"),
        ("_ZN4vllm12_GLOBAL__N_13addIfEEvPT_", "vllm::add"),
        ("kernel_unified_attention", "kernel_unified_attention"),
    ],
)
def test_function_names(symbol, name):
    assert elf.function_name(symbol) == name


def test_a_library_has_a_code_object_for_each_file_and_target(library):
    found = [(code.target, len(code.kernels)) for code in codeobject.read(library("--no-offload-compress"))]
    assert sorted(found) == [("gfx1151", 1), ("gfx1151", 9), ("gfx906", 1), ("gfx906", 9)]


def test_compressed_bundles_read_as_plain_ones_do(library):
    assert library(COMPRESS).read_bytes().count(container.COMPRESSED) >= 2
    assert len(codeobject.read(library(COMPRESS))) == 4
    assert contents(library(COMPRESS)) == contents(library("--no-offload-compress"))


@pytest.fixture
def plain_bundle(library):
    data = library("--no-offload-compress").read_bytes()
    start = data.index(container.PLAIN)
    return data[start : container.unbundle(data, start)[1]]


def zlib_bundle(plain, version=2, size=None):
    packed = zlib.compress(plain)
    header = struct.pack("<HHII", version, 0, 24 + len(packed), size or len(plain))
    return b"CCOB" + header + hashlib.md5(plain).digest()[:8] + packed


def test_a_version_2_zlib_bundle_alone_in_a_file(plain_bundle):
    expected = list(container.images(plain_bundle))
    assert len(expected) == 2
    assert list(container.images(zlib_bundle(plain_bundle))) == expected


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda plain: b"", "not a code object"),
        (lambda plain: plain[:-1], "cut short"),
        (lambda plain: plain + b"\0\0junk", "no header"),
        (lambda plain: plain[:24] + b"\xff" * 8 + plain[32:], "cut short"),
        (lambda plain: zlib_bundle(plain, version=9), "version 9"),
        (lambda plain: zlib_bundle(plain, size=100), "checksum"),
        (lambda plain: b"CCOB" + struct.pack("<HHQQQ", 3, 1, 32, 2**50, 0), "the limit is 4 GiB"),
    ],
)
def test_damage_is_named(plain_bundle, damage, message):
    with pytest.raises(Unreadable, match=message):
        list(container.images(damage(plain_bundle)))


def test_a_cut_file_is_never_read_as_a_whole_one(compiled, library, tmp_path):
    for original in (compiled("gfx906"), library(COMPRESS)):
        data = original.read_bytes()
        for length in range(4, len(data) - 1024, len(data) // 25):
            (tmp_path / "cut").write_bytes(data[:length])
            with pytest.raises(Unreadable):
                codeobject.read(tmp_path / "cut")


def test_changed_bytes_raise_nothing_but_unreadable(compiled, tmp_path):
    chance, original, refused = random.Random(0), compiled("gfx906").read_bytes(), 0
    for _ in range(100):
        data = bytearray(original)
        for _ in range(8):
            data[chance.randrange(-1500, 3000)] = chance.randrange(256)
        (tmp_path / "changed").write_bytes(data)
        try:
            codeobject.read(tmp_path / "changed")
        except Unreadable:
            refused += 1
    assert refused > 20
