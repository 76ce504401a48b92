"""Give each build's `torch::class_` types names of their own.

Torch finds a custom class by the name of its C++ type, in one table for the whole process. Without
this, a second build of a kernel would get the first one's class, and so run its methods.
"""

import re
from collections.abc import Iterable
from pathlib import Path

# The symbols of the names that `typeid` gives. Only registering a class mentions its capsule.
_CAPSULE = re.compile(rb"\0_ZTSN3c1014tagged_capsuleI(\w+)EE(?=\0)")
_KEY = re.compile(rb"\0_ZTS(N3c10(?:14tagged_capsule|13intrusive_ptr)I(\w+))(?=\0)")


def class_name_definitions(objects: Iterable[Path], variant_id: str) -> str:
    """C++ that overrides those names, which the compiler defines weakly."""
    classes, keys = set(), set()
    for path in objects:
        content = path.read_bytes() if path.is_file() else b""
        if b"_ZTSN3c101" in content:
            classes.update(_CAPSULE.findall(content))
            keys.update(_KEY.findall(content))
    # A class in an unnamed namespace is compared by address already.
    named = tuple(name for name in classes if b"_GLOBAL__N_" not in name)
    own = sorted(key.decode() for key, arguments in keys if arguments.startswith(named))
    return "".join(f'extern "C" const char _ZTS{key}[] = "{key}.{variant_id}";\n' for key in own)
