"""Give a wheel's ops a fixed namespace, in place of the variant's id.

A library reads its namespace from one string, which only the link fills in. So a wheel can have
another without compiling, from the very variants that go to the Hub.
"""

import io
from typing import Any

from kernel_kiln.util import KilnError, some_of
from kernel_kiln.variant.metadata import Metadata
from kernel_kiln.wheel.archive import WheelEntry, content_of

_SYMBOL = "kiln_ops_name"


def with_namespace(
    files: dict[str, WheelEntry], metadata: Metadata, namespace: str
) -> dict[str, WheelEntry]:
    variant_id, changed = metadata["id"], dict(files)
    if "_ops.py" in files:
        text = content_of(files["_ops.py"]).decode()
        for old in ("torch.ops.{}", '"{}::'):
            text = text.replace(old.format(variant_id), old.format(namespace))
        changed["_ops.py"] = text.encode()
    # A tvm-ffi library, which has no suffix of Python's, registers nothing by that name.
    for name in files:
        if name.startswith(f"{variant_id}.") and name.endswith(".so") and name.count(".") > 1:
            _require_renamable(metadata, namespace)
            changed[name] = _renamed(content_of(files[name]), variant_id, namespace)
    return changed


def _require_renamable(metadata: Metadata, namespace: str) -> None:
    variant_id = metadata["id"]
    sources = metadata["kiln"].get("sources_with_id") if "kiln" in metadata else None
    if sources is None:
        problem = f"{variant_id} was not built by this Kiln; build it again"
    elif sources:
        problem = (
            f"{some_of(sources)} has the id compiled in; there, use TORCH_EXTENSION_NAME only "
        )
        problem += "as the first argument of the macros of registration.h"
    elif len(namespace) > len(variant_id):
        problem = f"it may have at most {len(variant_id)} characters; shorten it"
    else:
        return
    raise KilnError(f"the wheel cannot have an op-namespace: {problem}", "cannot-package")


def _renamed(library: bytes, variant_id: str, namespace: str) -> bytes:
    from elftools.elf.elffile import ELFFile

    elf: Any = ELFFile(io.BytesIO(library))
    table = elf.get_section_by_name(".symtab")
    old = variant_id.encode() + b"\0"
    for symbol in (table and table.get_symbol_by_name(_SYMBOL)) or ():
        for start in elf.address_offsets(symbol["st_value"]):
            if library.startswith(old, start):
                new = namespace.encode().ljust(len(old), b"\0")
                return library[:start] + new + library[start + len(old) :]
    problem = f"the wheel cannot have an op-namespace: the library of {variant_id} is stripped"
    raise KilnError(f"{problem}; link it without -s", "cannot-package")
