import json
from urllib.parse import urlsplit

import pytest

from dev.setup import pypi, wheels
from dev.setup.workspace import PINS

LOCKED = json.loads(wheels.LOCK.read_text())
PINNED = [{"name": name.removesuffix("-wheel"), **pin} for name, pin in PINS.items() if "path" in pin]


def test_each_wheel_is_fetched_from_its_locked_path(evaluate):
    addresses = evaluate(f"""
        let made = stack {{ targets = [ "cpu" ]; }}; in
        map (wheel: lib.head (made.fetchWheel wheel).urls) (lib.importJSON {json.dumps(str(wheels.LOCK))})""")
    assert [urlsplit(address).path for address in addresses] == [
        f"/packages/{wheel['path']}/{wheel['file']}" for wheel in LOCKED
    ]


@pytest.mark.network
@pytest.mark.parametrize("name", ["astor", "torchaudio"])
def test_a_path_is_the_hash_of_its_file(name):
    [wheel] = [wheel for wheel in [*LOCKED, *PINNED] if wheel["name"] == name]
    file = pypi.download(name, wheel["file"], wheel["sha256"])
    assert wheel["path"].replace("/", "") == pypi.hash_of(file, "blake2b")
