"""A variant's libraries, and what `_ops.py` must do before it loads them."""

from collections.abc import Sequence
from pathlib import Path
from string import Template
from typing import NamedTuple

from kernel_kiln.backends.protocol import DeviceCompiler
from kernel_kiln.binary.sanitizers import sanitizers_among
from kernel_kiln.binary.symbols import SharedLibrary
from kernel_kiln.util import resources


class Linked(NamedTuple):
    library: Path
    # The project's own shared libraries, which lie beside it.
    bundled: Sequence[Path]
    device: DeviceCompiler | None
    sources_with_id: list[str]

    def before_loading(self) -> str:
        """Python for the start of `_ops.py`. Most libraries need none."""
        paths = (self.library, *self.bundled)
        needed = list(
            dict.fromkeys(name for path in paths for name in SharedLibrary(path).needed())
        )
        text = ""
        for sanitizer in sanitizers_among(needed):
            if sanitizer.must_come_first:
                symbol, runtime = f"__{sanitizer.name}_init", sanitizer.soname
                text += _filled("sanitizer", sanitizer_symbol=symbol, sanitizer_runtime=runtime)
        if names := list(filter(self._is_of_toolkit, needed)):
            text += _filled("toolkit", toolkit_libraries=repr(names))
        return text

    def _is_of_toolkit(self, name: str) -> bool:
        """The framework loads the runtime. conda keeps the system's libraries in those folders."""
        if not self.device or name in (path.name for path in self.device.libraries):
            return False
        is_nvidias = name.startswith(("libcu", "libn"))
        return is_nvidias and any(
            (folder / name).exists() for folder in self.device.library_folders
        )


def _filled(name: str, **values: str) -> str:
    return Template((resources.TEMPLATES / f"variant/_ops.{name}.py.in").read_text()).substitute(
        values
    )
