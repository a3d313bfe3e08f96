"""How every script ends: with a message, not a traceback, for what the user can mend."""

import sys
from collections.abc import Callable
from typing import NoReturn
from urllib.error import URLError

from dev.setup.workspace import Failure, say
from vllm_gfx_hardware.targets import UnknownTarget


def exit_with(main: Callable[[], int | None]) -> NoReturn:
    try:
        sys.exit(main())
    except UnknownTarget as error:
        say(str(error))
        sys.exit(2)
    except (Failure, OSError) as error:
        say(f"a download failed: {error.reason}" if isinstance(error, URLError) else str(error))
        sys.exit(1)
    except KeyboardInterrupt:
        say("interrupted; run it again to go on")
        sys.exit(130)
