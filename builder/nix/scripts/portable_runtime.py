"""A folder for `-L` that makes a new gcc link within manylinux_2_28.

The old shared runtime supplies all that it has, and the new static one only the rest.
"""

import subprocess
from pathlib import Path

from derivation import out, spec
from old_stub import write_old_stub

if __name__ == "__main__":
    given = spec()
    gcc, old = Path(given["gcc"]), Path(given["old"], "lib")
    compiler = gcc / "bin/g++"
    out().mkdir()
    if given["isCross"]:
        for soname in ("libstdc++.so.6", "libgcc_s.so.1"):
            write_old_stub(gcc, old / soname, out() / "old" / soname)
        old = out() / "old"
    archive = out() / "libstdc++_nonshared.a"
    flags = ["-O2", "-fPIC", "-fvisibility=hidden", "-c", "-o", "glue.o"]
    Path("glue.cpp").write_bytes(Path(given["glue"]).read_bytes())
    subprocess.run([compiler, *flags, "glue.cpp"], check=True)
    # In the archive, in place of its own member: the linker must never have the choice.
    original = subprocess.check_output([compiler, "-print-file-name=libstdc++.a"], text=True)
    archive.write_bytes(Path(original.strip()).read_bytes())
    archiver = gcc / "bin/ar"
    subprocess.run([archiver, "dD", archive, "eh_terminate.o", "ios_init.o"], check=True)
    subprocess.run([archiver, "rsD", archive, "glue.o"], check=True)
    (out() / "libstdc++.so").write_text(f"INPUT({old}/libstdc++.so.6 {archive})\n")
    (out() / "libgcc_s.so").write_text(f"GROUP({old}/libgcc_s.so.1 -lgcc)\n")
