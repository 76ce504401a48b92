"""Short child processes whose output Kiln reads."""

import shlex
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from kernel_kiln.errors import KilnError


def capture(
    command: Sequence[str | Path],
    *,
    env: Mapping[str, str] | None = None,
    stderr_too: bool = False,
) -> str:
    """Return what `command` prints, or raise with its own words if it fails."""
    words = [str(word) for word in command]
    try:
        result = subprocess.run(
            words,
            env=env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            check=False,
        )
    except OSError as error:
        raise KilnError(f"cannot run {words[0]}: {error.strerror}") from error
    if result.returncode != 0:
        output = (result.stderr or result.stdout).strip()
        raise KilnError(f"`{shlex.join(words)}` failed with status {result.returncode}: {output}")
    return result.stdout + result.stderr if stderr_too else result.stdout
