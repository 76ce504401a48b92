"""What a focused library is linked with: a guard, and the list of the kernels that it lacks."""

from kernel_kiln.backends.cuda.focus import guard
from kernel_kiln.compile.objects import Objects
from kernel_kiln.compile.records import Record
from kernel_kiln.util import process, storage


def focus_key(objects: Objects, units: list[Record]) -> str:
    """What a focused library's id stands for, beside its objects."""
    # The link compiles these again, with the kernels that are wanted by then.
    wanted = objects.settings.focus if any(unit["needs_real_name"] for unit in units) else None
    return storage.fingerprint([guard.guard_source({}), wanted])


def link_focused(objects: Objects, linked: list[Record]) -> tuple[list[str], str]:
    """Return more arguments for the linker, and more text for the stamp."""
    state, toolchain = objects.folder.state, objects.toolchain
    kernels = {record["source"]: focus for record in linked if (focus := record["focus"])}
    storage.save(state.focused_kernels, kernels)
    if not (toolchain.device and kernels):
        return [], ""
    watched = guard.watched_functions(toolchain.device.libraries[0])
    source, output = guard.guard_source(watched), state.focus_guard.with_suffix(".o")

    def compile_guard() -> str | None:
        state.focus_guard.write_text(source)
        flags = ["-std=c++17", "-O1", "-fPIC", "-fvisibility=hidden", "-c"]
        command = [str(toolchain.cxx.path), *flags, str(state.focus_guard), "-o", str(output)]
        process.capture(command, env=objects.folder.environment(objects.settings))
        return objects.folder.digests.of(output)

    storage.memo(
        state.focus_guard.with_suffix(".json"),
        [source, toolchain.identity],
        compile_guard,
        is_current=lambda digest: digest == objects.folder.digests.of(output),
    )
    left_out: dict[str, int] = {}
    for each in kernels.values():
        left_out |= each["left_out"]
    # Or the guard would take some of the C++ library's functions from Torch, which exports them.
    arguments = [str(output.relative_to(objects.folder.path)), "-lstdc++"]
    arguments += guard.link_flags(watched)
    return arguments, guard.left_out_definition(left_out)
