"""The one build path: build.toml, plan, CMake, variant. Nix, pip and CMake's target use it too."""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from kernel_kiln.backends.discover import Toolchain, check_settings, discover, wanted_backends
from kernel_kiln.compile import reports
from kernel_kiln.compile.cmake.data import noarch_data, plan_data
from kernel_kiln.compile.cmake.folder import CMakeFolder
from kernel_kiln.compile.link import Linker
from kernel_kiln.compile.objects import Objects
from kernel_kiln.compile.preparation import prepare_next_edits
from kernel_kiln.compile.pybind11 import pybind11_source
from kernel_kiln.compile.records import Record, Records
from kernel_kiln.generate import generate_sources
from kernel_kiln.plan.planner import Plan, make_plan, wanted_libraries
from kernel_kiln.project.build_lock import locked
from kernel_kiln.project.built_backends import split_backends
from kernel_kiln.project.files import HEADER_SUFFIXES, Package, read_package
from kernel_kiln.project.model import Project
from kernel_kiln.project.reader import read_project
from kernel_kiln.settings import Settings
from kernel_kiln.toolchain import free_threading
from kernel_kiln.toolchain.torch import Torch
from kernel_kiln.util import BuildState, Digests, KilnError, UnitFile, say, show
from kernel_kiln.variant.contents import Draft, Variant
from kernel_kiln.variant.install import install, remove_shadowing_variants
from kernel_kiln.variant.linked import Linked
from kernel_kiln.variant.names import arch_name, noarch_name
from kernel_kiln.variant.sources import compiled_sources

# Each variant's name, and whether this build changed it.
_Installed = dict[str, bool]
# Changes the plan of a pybind11 build, just before CMake gets it.
Adapter = Callable[[Plan, Toolchain], Plan]


class Extension(NamedTuple):
    """What `build_extension` left in the build folder."""

    objects: Objects
    records: Records
    units: list[Record]
    library: Path | None


def build_kernel(root: Path, settings: Settings, cmake_folder: Path | None = None) -> list[Path]:
    """Bring `build/` up to date, and return its variants. `local_install` names its own folder."""
    project = _buildable_project(root, settings)
    path = cmake_folder or project.root / settings.build_folder
    folders = [path, path / "cpu"]
    with locked(project.root), _reporting(settings, folders), _head_starts_after(settings, path):
        project = generate_sources(project)
        package = read_package(project)
        if project.noarch:
            installed = _build_noarch(project, settings, package)
        else:
            by_user = cmake_folder is not None
            folder = CMakeFolder(project.root, path, started_by_cmake=by_user, force=settings.force)
            installed = _build_compiled(project, settings, package, folder)
        if any(installed.values()):
            _mention_once(project, settings, package)
    for each in folders:
        prepare_next_edits(each, settings)
    return [_variants_folder(project, settings) / name for name in installed]


def build_extension(root: Path, settings: Settings, adapt: Adapter, *, link: bool) -> Extension:
    """For `load` and `load_inline`, which hold the project's lock and want no variant."""
    project = _buildable_project(root, settings)
    folder = CMakeFolder(project.root, project.root / settings.build_folder)
    try:
        with _reporting(settings, [folder.path]):
            planner = _Planner(project, settings, folder, adapt)
            objects = Objects(project, folder, planner.configure(), planner.toolchain, settings)
            if not link:
                return Extension(objects, *objects.build(), None)
            linker = Linker(objects, is_checked=False)
            _, records, units = linker.build(lambda inputs: f"_extension_{inputs[:16]}")
            return Extension(objects, records, units, linker.path)
    finally:
        folder.digests.save()


def compile_alone(root: Path, settings: Settings, source: str) -> list[Path]:
    """Compile one source, for Nix. Return the files that let a whole build skip it."""
    project = _buildable_project(root, settings)
    folder = CMakeFolder(project.root, project.root / settings.build_folder)
    planner = _Planner(project, settings, folder)
    plan = planner.plan(only=source)
    # A subproject gives the sources flags of its own, and Nix may have left out its files.
    if not plan.units or project.cmake_libraries:
        return []
    folder.configure(plan, planner.toolchain, settings)
    # Those need flags that only the whole build plans, and perhaps files that Nix left out.
    if folder.added_sources():
        return []
    try:
        records, units = Objects(project, folder, plan, planner.toolchain, settings).build()
    except KilnError:
        # CMake's additions may have read any file, so only the whole build can tell a real error.
        # Only that has generated headers too, and knows whether another source includes a C file.
        if not (folder.is_extended or project.generators or plan.units[0].is_c_or_assembly):
            raise
        say(f"{source} is left to the last step, which has all the files")
        return []
    # Nix left out some files, and only headers are watched for coming and going.
    known = ("", *HEADER_SUFFIXES)
    units = [unit for unit in units if all(Path(p).suffix in known for p in unit["probed"])]
    files = [folder.state.format]
    for unit in units:
        files += [folder.path / unit["object"], records.unit_file(unit["source"], UnitFile.RECORD)]
    return files


def prepare_cmake_folder(root: Path, settings: Settings, cmake_folder: Path) -> None:
    """Give a CMake that the user started what it needs to configure."""
    project = _buildable_project(root, settings)
    if cmake_folder == project.root:
        problem = "CMake needs a build folder of its own; use `cmake -B _cmake_build`"
        raise KilnError(problem, "build-folder")
    folder = CMakeFolder(project.root, cmake_folder, started_by_cmake=True)
    data = noarch_data()
    if not project.noarch:
        planner = _Planner(generate_sources(project), settings, folder)
        data = plan_data(planner.plan(), planner.toolchain, settings)
    folder.write_data(data, settings)
    folder.digests.save()


@contextmanager
def _reporting(settings: Settings, folders: list[Path]) -> Iterator[None]:
    start = time.time()
    yield
    if settings.explain:
        print(reports.explain(reports.reports_since(folders, start)))
    if settings.trace:
        reports.write_trace(reports.reports_since(folders, start), settings.trace)


@contextmanager
def _head_starts_after(settings: Settings, folder: Path) -> Iterator[None]:
    """After a failed build too, since an edit is then sure to come."""
    if not settings.head_starts:
        yield
        return
    from kernel_kiln.compile.head_starts import start_ordered

    try:
        yield
    except KilnError:
        start_ordered(folder)
        raise
    start_ordered(folder)


def _buildable_project(root: Path, settings: Settings) -> Project:
    check_settings(settings)
    project = read_project(root)
    wanted_backends(project, settings)
    return project


class _Planner:
    """Finds the toolchain for one build folder, and plans with it."""

    def __init__(
        self,
        project: Project,
        settings: Settings,
        folder: CMakeFolder,
        adapt: Adapter | None = None,
    ) -> None:
        self._project, self._settings, self._folder = project, settings, folder
        self._adapt = adapt
        self.toolchain = discover(project, settings, folder.probes(settings))

    def configure(self) -> Plan:
        """Only CMake can say which sources CMakeLists.txt adds, and then they need their flags."""
        folder = self._folder
        added = folder.added_sources()
        plan = self.plan(added=added)
        for note in plan.notes:
            say(note)
        folder.configure(plan, self.toolchain, self._settings)
        if folder.added_sources() != added:
            plan = self.plan(added=folder.added_sources())
            folder.configure(plan, self.toolchain, self._settings)
        return plan

    def plan(self, only: str | None = None, added: Sequence[str] = ()) -> Plan:
        project, toolchain, settings = self._project, self.toolchain, self._settings
        libraries = []
        if names := wanted_libraries(project, toolchain):
            from kernel_kiln.pins.headers import header_folders

            libraries = header_folders(project, names, self._folder.state)
        plan_with = partial(make_plan, project, toolchain, settings, only, libraries, added=added)
        if self._adapt:
            return self._adapt(plan_with(pybind11=True), toolchain)
        plan = plan_with()
        is_torch = plan.framework.name == "torch"
        source = is_torch and pybind11_source(plan, toolchain, settings, self._folder)
        free_threading.check_build(is_abi3=is_torch and not source)
        if source and settings.release:
            raise KilnError(
                f"{source} uses pybind11, which works with one Python version, and a release is "
                "for all (abi3); include torch/all.h and torch/library.h in place of "
                "torch/extension.h, and register ops with TORCH_LIBRARY_EXPAND in place of "
                "PYBIND11_MODULE",
                "pybind11",
            )
        return plan_with(pybind11=True) if source else plan


def _build_noarch(project: Project, settings: Settings, package: Package) -> _Installed:
    installed = {}
    for backend in wanted_backends(project, settings):
        archs = project.noarch_archs.get(backend, ())
        draft = Draft(project, settings, noarch_name(project, backend), backend, archs, package)
        installed[draft.name] = _install(draft, draft.finish(draft.id_for()), Digests(None), None)
    return installed


def _build_compiled(
    project: Project, settings: Settings, package: Package, folder: CMakeFolder
) -> _Installed:
    toolchain, installed = _build_arch(project, settings, package, folder)
    if _only_cpu_can_run(project, toolchain, settings):
        say("no GPU found, so the CPU variant is built too (--backend chooses one)")
        beside = CMakeFolder(project.root, folder.path / "cpu", force=settings.force)
        installed |= _build_arch(project, replace(settings, backend="cpu"), package, beside)[1]
    return installed


def _build_arch(
    project: Project, settings: Settings, package: Package, folder: CMakeFolder
) -> tuple[Toolchain, _Installed]:
    try:
        planner = _Planner(project, settings, folder)
        toolchain, plan = planner.toolchain, planner.configure()
        name, backend = arch_name(project, toolchain), toolchain.backend.name
        draft = Draft(project, settings, name, backend, sorted(plan.archs), package, plan.framework)
        objects = Objects(project, folder, plan, toolchain, settings)
        linker = Linker(objects)
        variant_id, records, units = linker.build(draft.id_for)
        compiled = compiled_sources(objects, records, units, linker.own_inputs())
        with_id = [unit["source"] for unit in units if unit["needs_real_name"]]
        linked = Linked(linker.path, linker.bundle.copies(), toolchain.device, with_id)
        variant = draft.finish(variant_id, linked, compiled)
        changed = _install(draft, variant, folder.digests, toolchain.torch)
        if changed and toolchain.device and not settings.focus:
            from kernel_kiln.inspection.history import keep_build

            keep_build(folder.state, variant_id, linker.path)
    finally:
        folder.digests.save()
    if changed:
        _mention_loading(toolchain, plan)
    return toolchain, {name: changed}


def _mention_loading(toolchain: Toolchain, plan: Plan) -> None:
    torch, backend = toolchain.torch, toolchain.backend
    if torch and backend.why_unusable(torch):
        say(f"this Torch is for {torch.built_for}, so get_kernel will not take that variant here")
    elif torch and torch.gpu and not toolchain.device:
        load = f'get_kernel(..., backend="{backend.name}")'
        say(f"this Torch is for {torch.gpu}, so load that variant with {load}")
    if plan.framework.name == "pybind11":
        say("it uses pybind11, so it is for this Python version alone, and cannot be released")


def _mention_once(project: Project, settings: Settings, package: Package) -> None:
    """What holds for all variants, and is not worth repeating when nothing changed."""
    if not_built := split_backends(project).not_built:
        say(f"not built by Kiln: {', '.join(not_built.values())}")
    if not settings.release:
        from kernel_kiln.audit.quick import package_warnings

        for warning in package_warnings(project, package):
            show(warning)


def _only_cpu_can_run(project: Project, toolchain: Toolchain, settings: Settings) -> bool:
    """Without a GPU, tests can run only the CPU variant, which must not be left stale."""
    device = toolchain.device
    return (
        device is not None
        and not (settings.backend or device.has_target)
        and any(section.backend == "cpu" for section in project.sections)
        and "cpu" in split_backends(project).built
    )


def _variants_folder(project: Project, settings: Settings) -> Path:
    if settings.focus:
        return BuildState(project.root / settings.build_folder).focused_variants
    return project.root / "build"


def _install(draft: Draft, variant: Variant, digests: Digests, torch: Torch | None) -> bool:
    project, settings = draft.project, draft.settings
    build, backends = _variants_folder(project, settings), split_backends(project).built
    audit = partial(_audit, project, settings) if settings.audit else None
    changed = install(variant, build, digests.of, audit, force=settings.force)
    remove_shadowing_variants(build, variant.name, variant.backend, backends, torch)
    state = "built" if changed else "up to date:"
    place = f"a focused {variant.name}" if settings.focus else os.path.relpath(build / variant.name)
    print(f"{state} {place} ({variant.metadata['id']})", flush=True)
    return changed


def _audit(project: Project, settings: Settings, variant: Path) -> None:
    from kernel_kiln.audit.run import require_passing_here

    require_passing_here(variant, project, strict=settings.strict)
