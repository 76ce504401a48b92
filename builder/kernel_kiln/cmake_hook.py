"""The script that CMake, Ninja and Make call back. It runs by path, whatever their environment."""

import os
import sys
from pathlib import Path


def main(action: str, folder: Path, arguments: list[str]) -> None:
    # Imports wait for the action: `compile` runs once for each source, and must start quickly.
    if action == "compile":
        from kernel_kiln.compile.launcher.main import launch
        from kernel_kiln.util import KilnError

        try:
            sys.exit(launch(folder, arguments))
        except (KilnError, OSError) as error:
            sys.exit(f"kiln: {error}")
    if action == "cache-miss":
        from kernel_kiln.compile.launcher.cache_miss import compile_for_ccache

        sys.exit(compile_for_ccache(folder))
    if action == "prepare":
        from kernel_kiln.compile.launcher.prepare import fill_orders

        fill_orders(folder, cache_size=int(arguments[0]))
        return

    from kernel_kiln.build import build_kernel, prepare_cmake_folder
    from kernel_kiln.cli.reporting import reported
    from kernel_kiln.compile.cmake.ownership import refuse_copy_of
    from kernel_kiln.settings import NEUTRAL_VARIABLES, read_settings, variables_from_cmake
    from kernel_kiln.util import BuildState, resources, storage

    with reported():
        root = Path(arguments[0])
        saved = storage.load(BuildState(folder).settings) or {}
        if action == "configure":
            cached = variables_from_cmake(dict(word.split("=", 1) for word in arguments[1:]))
            # Like CMake, read the environment only the first time.
            prepare_cmake_folder(root, read_settings({**(saved or os.environ), **cached}), folder)
            print(resources.CMAKE, end="")
        else:
            refuse_copy_of(folder)
            now = {name: os.environ[name] for name in NEUTRAL_VARIABLES if name in os.environ}
            build_kernel(root, read_settings({**saved, **now}), folder)


if __name__ == "__main__":
    sys.path.append(str(Path(__file__).resolve().parents[1]))
    main(sys.argv[1], Path(sys.argv[2]).resolve(), sys.argv[3:])
