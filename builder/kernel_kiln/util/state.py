"""The name of every file that Kiln keeps from one run to the next. Any of them may be lost.

Kiln.cmake spells out the four that CMake reads.
"""

import os
from collections.abc import Mapping
from enum import StrEnum
from pathlib import Path

from kernel_kiln.util import storage

STATE_FOLDER = "kiln-state"
# Raise it when a file's content changes its shape. A folder of another format is emptied.
FORMAT = 4


class UnitFile(StrEnum):
    """The suffixes of the files that each source has in `units/`."""

    RECORD = "record"  # What its object was made from.
    NAMED_RECORD = "named"  # The same for its second object, which has the id compiled in.
    NAMED_OBJECT = "named.o"
    DEPFILE = "d"
    RUNNING = "running"  # Written as its compile starts, and removed after it.
    ORDER = "order"  # For the precompiled header that it has missed.
    SCRATCH = "steps"  # The folder of nvcc's temporary files.
    REPORT = "report"  # For --explain.
    COST = "cost"  # The time and memory that it last took.
    CACHE_KEY = "cache-key"  # What ccache and sccache must hash too.
    CACHE_REQUEST = "request"  # From the launcher to its stages below ccache, and back.
    UNSPLITTABLE = "unsplittable"  # Why nvcc must run whole.
    SLOW = "slow"  # For each architecture, whether its kernels are worth sharding.
    UNTRIMMABLE = "untrimmable"  # Why it needs Torch's whole headers.
    SAME_MEANING = "same-meaning"  # That trimmed headers leave its meaning unchanged.
    PREPROCESSED = "macros"
    UNTRIMMED_DEPFILE = "real.d"
    PTX = "ptx"  # For `kiln inspect --ptx`.


class BuildState:
    """The `kiln-state` folder of one CMake build folder."""

    def __init__(self, build_folder: Path) -> None:
        self.path = path = build_folder / STATE_FOLDER
        self.format = path / "format"
        self.digests = path / "digests.json"
        self.probes = path / "probes"
        self.gpus = path / "gpus.json"
        self.checked_headers = path / "headers"
        self.pybind11_answers = path / "pybind11"
        # For configuring.
        self.settings = path / "settings.json"
        self.plan = path / "plan.cmake"
        self.order = path / "order.cmake"
        self.configured = path / "configured.json"
        self.configure_mark = path / "configure-started"
        # For what a CMakeLists.txt adds.
        self.was_extended = path / "extended"
        self.added_sources = path / "added-sources.json"
        self.added_steps_mark = path / "steps-started"
        self.replaced_outputs = path / "replaced"
        # For the launchers.
        self.compiled_graph = path / "compiled-graph.json"
        self.context = path / "context.json"
        self.units = path / "units"
        self.slots = path / "slots"
        self.queue = path / "queue"
        self.messages = path / "messages"
        self.cache_failed = path / "cache-failed"
        self.cache_miss_script = path / "bin/kiln-cache-miss"
        self.precompiled = path / "precompiled"
        self.preparing = path / "preparing"
        self.host_halves = path / "host-halves"
        self.head_starts = path / "head-starts"
        self.shared_entries = path / "shared"
        self.trimmed = path / "trimmed"
        # For linking.
        self.module_source = path / "module.cpp"
        self.module_built = path / "module.json"
        self.stamp = path / "stamp.cpp"
        self.link_arguments = path / "link.rsp"
        self.link_mark = path / "link-started"
        self.device_link = path / "device-link.o"
        self.device_linker = path / "device-linker"
        self.start_files = path / "start-files"
        self.last_builds = path / "last-builds"
        # For --focus.
        self.focus = path / "focus.json"
        self.focused_kernels = path / "focused-kernels.json"
        self.focus_guard = path / "focus-guard.cpp"
        self.focused_variants = path / "focused-variants"

    def unit_file(self, backend: str, source: str, kind: UnitFile) -> Path:
        return self.units / f"{storage.fingerprint([backend, source])[:20]}.{kind}"

    def unit_files(self, kind: UnitFile) -> list[Path]:
        return sorted(self.units.glob(f"*.{kind}"))

    def added_steps(self, backend: str) -> Path:
        return self.path / f"steps-{backend}.json"

    def own_manifest(self, backend: str) -> Path:
        return self.path / f"own-{backend}.ninja"

    def linked(self, backend: str) -> Path:
        return self.path / f"linked-{backend}.json"

    def link_depfile(self, backend: str) -> Path:
        return self.path / f"link-{backend}.d"

    def bundled(self, backend: str) -> Path:
        return self.path / f"bundled-{backend}"

    def unwritten_ops(self, backend: str) -> Path:
        return self.path / f"unwritten-{backend}.json"


class PrecompiledFiles:
    """One folder in `precompiled/`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.header = folder / "kiln-preamble.h"
        self.compiled = folder / "kiln-preamble.h.gch"
        self.partial = folder / "partial"
        self.record = folder / "inputs.json"
        self.depfile = folder / "d"
        self.log = folder / "log"
        self.lock = folder / "lock"
        self.failed = folder / "failed"


class UserCache:
    """The folder that all of a user's projects share."""

    def __init__(self, environment: Mapping[str, str] = os.environ) -> None:
        home = environment.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
        self.path = path = Path(home, "kiln")
        self.data_digests = path / "digests"
        self.precompiled = path / "precompiled"
        self.device_code = path / "device-code"
        self.cmake_detections = path / "cmake"
        self.header_libraries = path / "headers"
        self.generated = path / "generated"
        self.conda_channel = path / "conda-forge.json"
        self.sccache_doubts = path / "sccache-doubts"
        self.test_variables = path / "test-variables"
        self.verify = path / "verify"
        self.extensions = path / "extensions"
