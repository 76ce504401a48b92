"""Turn a project, a toolchain and the settings into a list of sources with their flags."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from kernel_kiln.backends.discover import Toolchain
from kernel_kiln.cxx.flags import response_files
from kernel_kiln.plan.flags import (
    ambient_flags,
    c_flags,
    common_flags,
    cxx_flags,
    link_flags,
    with_torchs_standard,
)
from kernel_kiln.plan.frameworks import Framework, framework_of
from kernel_kiln.plan.libraries import Libraries, plan_libraries
from kernel_kiln.plan.sources import is_device_code, notes_on_uncompiled, sections_by_source
from kernel_kiln.project.files import HEADER_SUFFIXES, check_sources
from kernel_kiln.project.model import C_LANGUAGES, COMPILED_SUFFIXES, NOT_HEADERS, Project, Section
from kernel_kiln.project.patterns import is_pattern
from kernel_kiln.settings import Settings
from kernel_kiln.util import KilnError


@dataclass(frozen=True)
class Unit:
    """One source file, and so one object."""

    source: str
    flags: tuple[str, ...]
    # Whether CMakeLists.txt adds it, rather than build.toml.
    is_added: bool = False

    @property
    def is_device_code(self) -> bool:
        return is_device_code(self.source)

    @property
    def is_c_or_assembly(self) -> bool:
        return Path(self.source).suffix in C_LANGUAGES


@dataclass(frozen=True)
class Plan:
    """All that CMake needs to know of one build."""

    framework: Framework
    units: tuple[Unit, ...]
    link_flags: tuple[str, ...]
    libraries: Libraries
    search_folders: tuple[str, ...]
    # Files that may affect an object although no compiler lists them, as with `.incbin`.
    unreported_inputs: tuple[str, ...]
    archs: tuple[str, ...]
    jobs: int
    notes: tuple[str, ...]


def make_plan(
    project: Project,
    toolchain: Toolchain,
    settings: Settings,
    only: str | None = None,
    libraries: Sequence[str] = (),
    *,
    pybind11: bool = False,
    added: Sequence[str] = (),
) -> Plan:
    """With `only`, plan just that source; the others need not exist.

    `libraries` are the include folders of `wanted_libraries`, which every source sees.
    `added` are the sources that CMakeLists.txt adds.
    """
    backend, device = toolchain.backend.name, toolchain.device
    _check_versions(project, toolchain)
    sections, notes = _select_sections(project, toolchain)
    if only:
        sections = [_without_unmatched_patterns(project.root, section) for section in sections]
    else:
        check_sources(project, sections, are_generated=True)
        notes += notes_on_uncompiled(project.root, sections)

    owners = sections_by_source(project.root, sections, backend)
    if not (owners or only):
        problem = f"build.toml lists no C++ or CUDA source for {backend}"
        fix = "add one, or use [torch-noarch] for a kernel in Python alone"
        raise KilnError(f"{problem}; {fix}", "missing-source")
    archs: dict[str, Sequence[str]] = {}
    for section in sections:
        if device and any(map(is_device_code, section.src)):
            archs[section.title], more_notes = device.choose_archs(section)
            notes += more_notes
    all_archs = device.merge_archs(a for each in archs.values() for a in each) if device else ()

    own_folders = tuple(folder for section in sections for folder in section.include)
    search_folders = {*own_folders, *(str(Path(source).parent) for source in owners)}
    # A fetched library has an absolute path, and never changes.
    search_folders.update(folder for folder in libraries if not folder.startswith("/"))

    from_cmake = Section("CMakeLists.txt", f"cpp-{backend}", include=own_folders)
    archs[from_cmake.title] = all_archs
    # The list is that of CMake's last run. build.toml or the backend may have changed since.
    for source in added:
        if all_archs or not is_device_code(source):
            owners.setdefault(source, [from_cmake])

    framework = framework_of(project, toolchain, pybind11=pybind11)
    common = common_flags(framework, toolchain, settings)
    units = []
    for source, sharing in owners.items():
        folders = [*(folder for section in sharing for folder in section.include), "csrc"]
        includes = [f"-I{project.root / f}" for f in dict.fromkeys([*folders, *libraries])]
        compiler = device if is_device_code(source) else None
        if Path(source).suffix in C_LANGUAGES:
            flags = c_flags(source, toolchain, settings)
            flags += [flag for section in sharing for flag in section.c_flags]
            units.append(Unit(source, (*includes, *common, *flags)))
            continue
        own: list[str] = []
        for section in sharing:
            own += compiler.section_flags(section) if compiler else section.cxx_flags
        own, more_notes = with_torchs_standard(own, toolchain.torch, project.root, source, includes)
        notes += [f"{sharing[0].title}: {note}" for note in more_notes]
        if compiler:
            targets = compiler.merge_archs(a for section in sharing for a in archs[section.title])
            flags = compiler.flags(source, targets, framework.standard, own)
        else:
            flags = [*cxx_flags(framework, toolchain, settings), *own]
        units.append(Unit(source, (*includes, *common, *flags), sharing[0] is from_cmake))

    every_flag = [flag for unit in units for flag in unit.flags]
    linked = plan_libraries(project, toolchain, sections, must_exist=not only)
    return Plan(
        framework=framework,
        units=tuple(unit for unit in units if only in (None, unit.source)),
        link_flags=link_flags(framework, toolchain, settings, every_flag, linked.flags),
        libraries=linked,
        search_folders=tuple(sorted(search_folders)),
        unreported_inputs=_unreported_inputs(sections, [*every_flag, *ambient_flags(settings)]),
        archs=all_archs,
        jobs=device.jobs if device and all_archs else settings.max_jobs,
        notes=tuple(dict.fromkeys(notes)),
    )


def _check_versions(project: Project, toolchain: Toolchain) -> None:
    torch = toolchain.torch
    if torch and not project.torch_bounds.admits(torch.version):
        raise KilnError(
            f"build.toml asks for Torch {project.torch_bounds}, but {torch.full_version} is "
            "installed; install one of those, or change minver and maxver in [torch]",
            "version-bounds",
        )
    stable_abi = project.stable_abi.get(toolchain.backend.name)
    if torch and stable_abi and stable_abi > torch.version:
        raise KilnError(
            f"build.toml targets the stable ABI of Torch {stable_abi}, but {torch.full_version} "
            "is installed; upgrade Torch, or lower stable-abi",
            "version-bounds",
        )
    if toolchain.device:
        toolchain.device.check_project(project)


def _select_sections(project: Project, toolchain: Toolchain) -> tuple[list[Section], list[str]]:
    """Return the binding and the backend's sections, and notes for the user."""
    backend, device = toolchain.backend.name, toolchain.device
    selected, left_out, for_others = [], [], []
    for section in (section for section in project.sections if section.backend == backend):
        if section.machines and toolchain.cxx.machine not in section.machines:
            for_others.append(section)
        elif device and (reason := device.why_left_out(section)):
            left_out.append(reason)
        else:
            selected.append(section)
    if left_out and not selected:
        raise KilnError(left_out[0])
    if for_others and not selected:
        problem = f"build.toml has no {backend} section for {toolchain.cxx.machine}"
        fix = f"add one, or add that to `machines` in {for_others[0].title}"
        raise KilnError(f"{problem}; {fix}", "missing-source")
    notes = [reason.message for reason in left_out]
    if project.sections and not selected:
        notes.append(f"build.toml has no section for {backend}; building the binding alone")
    return [project.binding, *selected], notes


def wanted_libraries(project: Project, toolchain: Toolchain) -> list[str]:
    """The header libraries that this build's sections depend on."""
    sections, _ = _select_sections(project, toolchain)
    names = dict.fromkeys(name for section in sections for name in section.depends)
    return [name for name in names if name not in NOT_HEADERS]


def _without_unmatched_patterns(root: Path, section: Section) -> Section:
    """Without the other sources, `src/*` may match nothing. It must not pass for a data file."""
    kept = (p for p in section.src if p.endswith(COMPILED_SUFFIXES) or not is_pattern(root, p))
    return replace(section, src=tuple(kept))


def _unreported_inputs(sections: list[Section], flags: list[str]) -> tuple[str, ...]:
    known = (*COMPILED_SUFFIXES, *HEADER_SUFFIXES)
    listed = {path for section in sections for path in section.src if not path.endswith(known)}
    return tuple(sorted({*listed, *response_files(flags)}))
