"""Give a virtual environment the Python of another system, which QEMU runs."""

import shlex
import sys
from pathlib import Path


def emulate(environment: Path, emulator: dict[str, str]) -> None:
    """Python takes the script for its own program, so its children are emulated too."""
    base, python = Path(emulator["base"]), environment / "bin/python"
    command = [
        f"{emulator['qemu']}/bin/qemu-execve-{emulator['machine']}",
        *("-cpu", emulator["cpu"]),
        *("-L", str(base / emulator["triple"] / "sysroot")),
        # Torch's libraries have a RUNPATH, and so would not look in the folders of Python's own.
        *("-E", f"LD_LIBRARY_PATH={base / 'lib'}"),
        *("-0", str(python)),
        str((base / "bin/python3").resolve()),
    ]
    for program in environment.glob("bin/python*"):
        program.unlink()
        program.write_text(f'#!{sys.base_prefix}/bin/bash\nexec {shlex.join(command)} "$@"\n')
        program.chmod(0o755)
    settings = environment / "pyvenv.cfg"
    settings.write_text(settings.read_text().replace(sys.base_prefix, str(base)))
