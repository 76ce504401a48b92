"""Keep what a build folder remembers for speed within a size limit."""

import shutil
from pathlib import Path

PRECOMPILED, TRIMMED = "precompiled", "trimmed"


def trim_caches(state: Path, limit: int) -> None:
    """Drop the entries that were used longest ago, until the rest fit `limit`."""
    entries = [*(state / PRECOMPILED).glob("*"), *(state / TRIMMED).glob("*")]
    for entry in sorted(entries, key=lambda entry: entry.stat().st_mtime_ns, reverse=True):
        limit -= sum(path.stat().st_size for path in entry.rglob("*"))
        if limit < 0:
            shutil.rmtree(entry)
