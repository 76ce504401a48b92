"""What only a first link can show: its undefined symbols say what else the objects need."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from kernel_kiln.binary.symbols import SharedLibrary
from kernel_kiln.compile.objects import Objects
from kernel_kiln.compile.records import Record
from kernel_kiln.util import KilnError, process, storage

# These come with the compiler, which the system's loader may not know of.
_COMPILER_RUNTIME = re.compile(r"lib(?:\w+san|clang_rt\.[\w-]+|i?omp5?)\.so")


class Supplement(NamedTuple):
    """More for the link: objects before its flags, flags after them, and C++ for the stamp."""

    objects: list[str]
    flags: list[str]
    definitions: str


def supplement(
    objects: Objects, library: SharedLibrary, units: list[Record], inputs: list[str]
) -> Supplement:
    """`inputs` are the other files that the linker read, relative to the build folder."""
    framework, device = objects.plan.framework, objects.toolchain.device
    imports = library.unversioned_imports()
    flags = list(_search_path_flags(objects, library, inputs))
    provider = framework.vendor_provider
    calls_vendor = any(name.startswith(framework.vendor_prefixes) for name in imports)
    if provider and calls_vendor and provider.name not in library.needed():
        flags += ["-Wl,--no-as-needed", str(provider)]
    if not device:
        return Supplement([], flags, "")
    made = []
    if device.needs_device_link(imports):
        commands, scratch = [unit["command"] for unit in units], objects.folder.state.device_linker
        device_link = device.device_link(commands, objects.plan.archs, scratch)
        static = [path for path in inputs if path.endswith((".a", ".o"))]
        made = [_link_device_code(objects, device_link.command, units, static)]
        flags += map(str, device_link.libraries)
    if definitions := device.driver_definitions(imports):
        flags.append("-ldl")
    return Supplement(made, flags, definitions)


def _search_path_flags(
    objects: Objects, library: SharedLibrary, inputs: list[str]
) -> Iterator[str]:
    """Let a development build find the shared libraries that stay where they are."""
    if objects.settings.release:
        return
    toolchain, needed = objects.toolchain, library.needed()
    known = [*objects.plan.libraries.other_folders]
    if device := toolchain.device:
        # `_ops.py` finds those of wheels, wherever the environment lies by then.
        known += [folder for folder in device.library_folders if not folder.match("nvidia/*/lib")]
    folders = []
    for path in (Path(os.path.normpath(objects.folder.path / name)) for name in inputs):
        is_needed = any(name.startswith(path.name) or path.name.startswith(name) for name in needed)
        if is_needed and _COMPILER_RUNTIME.match(path.name):
            folders.append(path.resolve().parent)
        elif is_needed and path.parent in known and not (device and path in device.libraries):
            folders.append(path.parent)
    for folder in dict.fromkeys(folders):
        yield from ("-Xlinker", "-rpath", "-Xlinker", str(folder))


def _link_device_code(
    objects: Objects, command: list[str], units: list[Record], static: list[str]
) -> str:
    folder, output = objects.folder, objects.folder.state.device_link
    inputs = [*(unit["object"] for unit in units), *static]
    name = str(output.relative_to(folder.path))

    def contents() -> dict[str, str | None]:
        return folder.digests.of_all(inputs, folder.path)

    def link() -> str | None:
        env = folder.environment(objects.settings)
        words = [*command, *inputs, "-o", name]
        if process.run(words, timeout=None, output="shown", cwd=folder.path, env=env).status != 0:
            raise KilnError("linking the device code failed; the errors are above", "link-failed")
        return folder.digests.of(output)

    before = contents()
    storage.memo(
        output.with_suffix(".json"),
        [command, objects.toolchain.identity, list(before.items())],
        link,
        is_current=lambda digest: digest == folder.digests.of(output),
        may_keep=lambda _: contents() == before,
    )
    return name
