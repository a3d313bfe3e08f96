"""How every script ends: with a message, not a traceback, for what the user can mend."""

import signal
import sys
from collections.abc import Callable
from typing import NoReturn

from dev.setup.workspace import Failure, say
from vllm_gfx import redaction
from vllm_gfx_hardware.targets import UnknownTarget


def exit_with(main: Callable[[], int | None]) -> NoReturn:
    for number in (
        signal.SIGTERM,
        signal.SIGHUP,
    ):  # So that what we started is stopped, and drafts are removed.
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda received, _frame: sys.exit(128 + received))
    try:
        sys.exit(main())
    except UnknownTarget as error:
        say(str(error))
        sys.exit(2)
    except (Failure, OSError) as error:
        say(redaction.text(str(error)))
        sys.exit(1)
    except KeyboardInterrupt:
        say("interrupted; run it again to go on")
        sys.exit(130)
