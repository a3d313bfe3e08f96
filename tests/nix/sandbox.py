"""A machine with a mock MI50 as a service or a container sees it: it is read-only, and the user is not root."""

import os
import shlex
import shutil
import subprocess
import sys

import pytest

from dev.fake_gpu import mock_host
from dev.setup.workspace import CACHE, ROOT

SYSTEM = ("/bin", "/sbin", "/lib", "/lib64", "/usr", "/etc", "/nix/store")
DEVICES = {"kfd": "null", "dri/renderD128": "null", "null": "null", "urandom": "urandom"}
RENDER = 64000
"""The group."""


class Sandbox:
    def __init__(self, root):
        tools = all(map(shutil.which, ("unshare", "setpriv", "pivot_root")))
        if (
            os.getuid()
            or not tools
            or subprocess.run(["unshare", "--mount", "--pid", "--fork", "true"]).returncode
        ):
            pytest.skip("a mount namespace cannot be made here; it takes root and util-linux")
        self.root, self.writable = mock_host.write(root, mock_host.MI50), []
        root.chmod(0o755)
        mock_host.put(root / "engine/vllm", "#!/bin/sh\nexec /usr/bin/env")
        (root / "engine/vllm").chmod(0o755)
        mock_host.put(root / "model/config.json", "{}")

    def folder(self, path, mode, user=0, group=0):
        """One that is mounted for writing."""
        (made := self.root / path.lstrip("/")).mkdir(parents=True, exist_ok=True)
        os.chown(made, user, group)
        made.chmod(mode)
        self.writable.append(made)
        return made

    def mounts(self):
        yield ["mount", "--bind", self.root, self.root]
        yield from (["mount", "--bind", each, each] for each in self.writable)
        for path in filter(os.path.exists, (*SYSTEM, ROOT, CACHE, sys.base_prefix)):
            yield ["mount", "--bind", "--mkdir", "-o", "ro", path, f"{self.root}{path}"]
        for name, real in DEVICES.items():
            yield ["touch", self.root / "dev" / name]
            yield ["mount", "--bind", f"/dev/{real}", self.root / "dev" / name]
        yield ["mount", "-t", "proc", "-o", "hidepid=invisible", "proc", self.root / "proc"]
        yield ["mount", "-o", "remount,bind,ro", self.root]

    def run(self, user, env, cwd, *argv, umask="022"):
        """As the first process of its namespace, so that nothing outlives it."""
        who = f"--reuid={user}", f"--regid={user}", f"--groups={RENDER}", "--no-new-privs"
        variables = (f"{name}={value}" for name, value in env.items())
        steps = [
            *self.mounts(),
            *(
                ["cd", self.root],
                ["pivot_root", ".", "."],
                ["umount", "-l", "."],
                ["cd", cwd],
                ["umask", umask],
            ),
            ["exec", "setpriv", *who, "env", "-i", *variables, *argv],
        ]
        script = "\n".join(shlex.join(map(str, step)) for step in steps)
        unshare = ["unshare", "--mount", "--pid", "--kill-child", "sh", "-ec", script]
        return subprocess.run(unshare, capture_output=True, text=True)

    def serve(self, user, env, cwd, umask="022"):
        """With a card whose kernel for 16-bit layers is wrong. The engine prints its variables."""
        scratch = self.folder("/tmp", 0o1777)
        (scratch / "card.log").unlink(missing_ok=True)
        mock_host.put(
            scratch / "card.json", '{"fails": [["16-bit linear layers", "VLLM_GFX_STOCK_GEMM=1", "wrong"]]}'
        )
        card = [sys.executable, "-S", str(ROOT / "tests/tool/launch/mock_card.py")]
        own = {"PATH": "/engine", "PYTHONPATH": ROOT / "src", "HF_HUB_OFFLINE": "1"}
        own |= {"_VLLM_GFX_CARD": shlex.join(card), "MOCK_CARD": "/tmp/card.json"}
        words = "serve", "/model", "--targets=gfx906", "--port=0", "--skip-model-check"
        done = self.run(user, env | own, cwd, sys.executable, "-P", "-m", "vllm_gfx", *words, umask=umask)
        assert "VLLM_GFX_STOCK_GEMM=1" in done.stdout.splitlines(), done.stderr
        return done.stderr
