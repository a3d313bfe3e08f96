"""link.py PREFIX PROJECT...: a layer with these installed projects and no other, made of links."""

import sys
import sysconfig
from importlib.metadata import distribution
from pathlib import Path


def link(project: str, prefix: Path) -> None:
    installed = distribution(project)
    site = Path(sysconfig.get_path("purelib", "venv", {"base": str(prefix)}))
    folder = Path(str(installed.locate_file("")))
    for file in installed.files or ():
        if file.parts[0] == "..":
            place, original = prefix / "bin" / file.name, folder / file
        else:
            place, original = site / file.parts[0], folder / file.parts[0]
        if not place.is_symlink():
            place.parent.mkdir(parents=True, exist_ok=True)
            place.symlink_to(original)


if __name__ == "__main__":
    for name in sys.argv[2:]:
        link(name, Path(sys.argv[1]))
