"""Build a copy of the `tiny` kernel on a small disk, with less and less of it taken."""

import os
import shutil
import sys
from pathlib import Path

from helpers import Kernel

source, disk = map(Path, sys.argv[1:])
tiny = Kernel.copy(source, disk / "tiny")
tiny.build()
for free_pages in (0, 3, 8, 40):
    before = tiny.answer()
    tiny.write("include/value.h", f'#define VALUE "{free_pages}"\n')
    # Too large for what is left, so that a build that gets as far as installing fails there.
    tiny.write("torch-ext/tiny/table.py", f"# {free_pages}\n" * 100_000)
    with (disk / "filler").open("wb") as filler:
        os.posix_fallocate(filler.fileno(), 0, shutil.disk_usage(disk).free - free_pages * 4096)
    print(tiny.build(status=1))
    assert tiny.answer() == before
    (disk / "filler").unlink()
    tiny.build()
    assert tiny.answer() == str(free_pages)
