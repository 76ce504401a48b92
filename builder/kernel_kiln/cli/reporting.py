"""Turn an error into one message and an exit status."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from kernel_kiln.util import KilnError, diagnostic_of, say, show


@contextmanager
def reported() -> Iterator[None]:
    try:
        if sys.platform != "linux":
            message = f"Kiln runs on Linux only, and this is {sys.platform}; try WSL or a VM"
            raise KilnError(message, "unsupported-platform")
        yield
    except (KilnError, OSError) as error:
        if os.environ.get("KILN_TRACEBACK"):
            raise
        show(diagnostic_of(error))
        sys.exit(1)
    except KeyboardInterrupt:
        say("interrupted")
        sys.exit(130)
