"""The wheel lock, against vLLM's requirements and against the wheels themselves."""

import io
import json
import tomllib
import zipfile

import pytest
from elftools.elf.elffile import ELFFile
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from dev.setup import pypi, wheels
from dev.upgrade import lock

SETTINGS = lock.settings()
WHEELS = json.loads(wheels.LOCK.read_text())
LIBRARIES = tomllib.loads((lock.FOLDER / "libraries.toml").read_text())


@pytest.mark.parametrize("python", ["3.13", "3.14"])
@pytest.mark.parametrize(("group", "file"), [("engine", "cpu.txt"), ("rocm", "rocm.txt")])
def test_vllms_requirements_are_locked_or_listed_with_their_loss(python, group, file):
    locked = {wheel["name"]: wheel["version"] for wheel in wheels.locked([group], python)}
    machine = {"python_version": python, "python_full_version": f"{python}.0"}
    wanted = [
        each for each in lock.vllm_requirements(file) if not each.marker or each.marker.evaluate(machine)
    ]
    assert len(wanted) > 40
    for requirement in wanted:
        name = canonicalize_name(requirement.name)
        if name in locked:
            assert requirement.specifier.contains(locked[name], prereleases=True), requirement
        else:
            assert name in SETTINGS["platform"] or SETTINGS["omitted"][name]


@pytest.mark.parametrize("python", SETTINGS["pythons"])
def test_each_group_has_one_wheel_of_each_package_that_this_python_can_install(python):
    for group, lines in SETTINGS["groups"].items():
        chosen = wheels.locked([group], python)
        names = [wheel["name"] for wheel in chosen]
        assert len(names) == len(set(names))
        named = lock.expand("project") if group == "tool" else [each for each in lines if ":" not in each]
        assert {canonicalize_name(Requirement(line).name) for line in named} <= set(names)
        for wheel in chosen:
            assert lock.best_wheel(wheel["name"], wheel["version"], python, [wheel["file"]]) == wheel["file"]


def test_the_two_lock_files_agree():
    assert (lock.FOLDER / "requirements.txt").read_text() == lock.requirements_txt(
        WHEELS, SETTINGS["pythons"]
    )


def binaries(wheel):
    """Each ELF file's name, and the libraries that it needs."""
    with zipfile.ZipFile(pypi.download(wheel["name"], wheel["file"], wheel["sha256"])) as archive:
        for member in archive.namelist():
            with archive.open(member) as file:
                if file.read(4) != b"\x7fELF":
                    continue
            sections = ELFFile(io.BytesIO(archive.read(member))).iter_sections("SHT_DYNAMIC")
            yield (
                member.rpartition("/")[2],
                {tag.needed for each in sections for tag in each.iter_tags("DT_NEEDED")},
            )


@pytest.mark.slow
@pytest.mark.network
@pytest.mark.parametrize("python", ["3.13", "3.14"])
def test_every_needed_library_is_bundled_or_named(python):
    compiled = [
        wheel for wheel in wheels.locked(SETTINGS["groups"], python) if "-any.whl" not in wheel["file"]
    ]
    files, unbundled = [(wheel["groups"], list(binaries(wheel))) for wheel in compiled], set()
    for group in SETTINGS["groups"]:  # The wheels of a group are linked together.
        found = [file for groups, some in files if group in groups for file in some]
        unbundled |= {library for _, needed in found for library in needed} - {name for name, _ in found}
    assert unbundled - wheels.C_LIBRARY == {*LIBRARIES["nixpkgs"], *LIBRARIES["absent"]}
