"""A copy of the project that takes Triton and its LLVM from git repositories beside it."""

from dev.setup.workspace import PINS, run
from dev.upgrade.update import with_pin
from nix.stand_in import project

REPOSITORIES = ("triton-source", "triton-llvm")


def repository(folder):
    """The commit that is pinned is on no branch's tip, and not on the default branch."""
    folder.mkdir()

    def commit(text):
        (folder / "name").write_text(text)
        run("git", "add", "name", cwd=folder)
        run(
            "git",
            "-c",
            "user.name=test",
            "-c",
            "user.email=test@example.org",
            "commit",
            "-m",
            text,
            cwd=folder,
        )
        return run("git", "rev-parse", "HEAD", cwd=folder).strip()

    run("git", "init", "--initial-branch=main", cwd=folder)
    commit("first")
    run("git", "switch", "--create", "release", cwd=folder)
    pinned = commit(folder.name)
    commit("later")
    run("git", "switch", "main", cwd=folder)
    return pinned


def with_local_triton(folder, *, exists=False):
    checkout = project.copy(folder / "checkout")
    pins = checkout / "pkgs/pins.toml"
    for name in REPOSITORIES:
        rev = repository(folder / name) if exists else PINS[name]["rev"]
        pins.write_text(with_pin(pins.read_text(), name, {"url": (folder / name).as_uri(), "rev": rev}))
    return checkout
