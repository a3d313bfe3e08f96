"""Ends one of vLLM's processes when its parent is gone, so that a killed server frees the GPU."""

import multiprocessing
import os
import signal
import threading
import time

GRACE_SECONDS = 5
"""An engine that is loading, or stuck in a collective, does not act on SIGTERM."""


def end_with_parent() -> None:
    if (parent := multiprocessing.parent_process()) is None:
        return

    def watch() -> None:
        parent.join()
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(GRACE_SECONDS)
        os.kill(os.getpid(), signal.SIGKILL)

    threading.Thread(target=watch, name="end-with-parent", daemon=True).start()
