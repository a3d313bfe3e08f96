"""The real `vllm` command, forked from a process that has done the imports, which are most of a start's cost.

The engine's Python runs this file with --listen. With other arguments it is that command.
"""

import contextlib
import importlib
import json
import os
import select
import signal
import socket
import socketserver
import sys
import traceback

ADDRESS = os.environ["PRELOADED_VLLM"]
MODULES = (
    "entrypoints.cli.main",
    "entrypoints.cli.serve",
    "entrypoints.cli.benchmark.main",
    "entrypoints.cli.run_batch",
    "benchmarks.serve",
    "v1.engine.core",
    "v1.worker.cpu_worker",
    "model_executor.models.llama",
)


def become(call, outputs):
    try:
        os.setsid()
        for number, output in enumerate(outputs, 1):
            os.dup2(output, number)
        sys.argv = call["argv"]
        os.environ.update(call["env"])
        sys.modules["vllm.entrypoints.cli.main"].main()
        os._exit(0)
    except BaseException:
        traceback.print_exc()
        os._exit(1)


class Call(socketserver.BaseRequestHandler):
    def handle(self):
        """The fork and its children last as long as the caller."""
        message, outputs, *_ = socket.recv_fds(self.request, 1 << 20, 2)
        if not (fork := os.fork()):
            become(json.loads(message), outputs)
        select.select([self.request, os.pidfd_open(fork)], [], [])
        os.killpg(fork, signal.SIGKILL)
        with contextlib.suppress(OSError):
            self.request.send(bytes([os.waitpid(fork, 0)[1] != 0]))


class Server(socketserver.ForkingMixIn, socketserver.UnixStreamServer):
    socket_type = socket.SOCK_SEQPACKET


if sys.argv[1:] == ["--listen"]:
    for name in MODULES:
        importlib.import_module(f"vllm.{name}")
    sys.modules["vllm.envs"].environment_variables["VLLM_WORKER_MULTIPROC_METHOD"] = lambda: "fork"
    with Server(ADDRESS, Call) as server:
        print("listening", flush=True)
        server.serve_forever()
else:
    with socket.socket(socket.AF_UNIX, Server.socket_type) as caller:
        caller.connect(ADDRESS)
        socket.send_fds(caller, [json.dumps({"argv": sys.argv, "env": dict(os.environ)}).encode()], [1, 2])
        sys.exit(caller.recv(1) != b"\0")
