"""What to compile, and with which flags. Planning runs nothing and writes nothing."""

import os
import re
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from kernel_kiln.backends.cuda.architectures import Arch, merged
from kernel_kiln.backends.cuda.section_archs import section_archs
from kernel_kiln.backends.discover import Toolchain
from kernel_kiln.plan.ambient import INERT_START_FILES, rival_folders
from kernel_kiln.plan.frameworks import Framework, framework_of
from kernel_kiln.plan.ops_name import name_flag
from kernel_kiln.plan.standard import with_torchs_standard
from kernel_kiln.project.files import HEADER_SUFFIXES, check_sources
from kernel_kiln.project.model import LANGUAGES, NOT_HEADERS, Project, Section
from kernel_kiln.settings import FLAG_VARIABLES, Settings
from kernel_kiln.util import resources, storage
from kernel_kiln.util.diagnostics import KilnError

_FILE_OF_FLAGS = re.compile(r"(?m)(?:^|[=,])(?:@|(?:--options-file|-optf)[=\n])(.+)")


@dataclass(frozen=True)
class Unit:
    """One source file, and so one object."""

    source: str
    language: str
    flags: tuple[str, ...]
    # Whether CMakeLists.txt adds it, rather than build.toml.
    is_added: bool = False


@dataclass(frozen=True)
class Plan:
    framework: Framework
    units: tuple[Unit, ...]
    link_flags: tuple[str, ...]
    search_folders: tuple[str, ...]
    # Files that may shape an object although no compiler lists them, as with `.incbin`.
    unreported_inputs: tuple[str, ...]
    archs: tuple[Arch, ...]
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
    """With `only`, plan just that section's sources; those of the others need not exist.

    `libraries` are the include folders of `wanted_libraries`, which every source sees.
    `added` are the sources that CMakeLists.txt adds.
    """
    _check_bounds(project, toolchain)
    sections, notes = _select_sections(project, toolchain)
    if only:
        sections = [_within_reach(project.root, section) for section in sections]
    check_sources(project, [section for section in sections if only in (None, section.title)])
    owners: dict[str, list[Section]] = {}
    archs: dict[str, tuple[Arch, ...]] = {}
    for section in sections:
        for source in dict.fromkeys(section.src):
            if Path(source).suffix in LANGUAGES:
                owners.setdefault(source, []).append(section)
        if cuda_sources := [source for source in section.src if source.endswith(".cu")]:
            if toolchain.cuda is None:
                raise KilnError(
                    f"{section.title} is part of the CPU build, but {cuda_sources[0]} is CUDA; "
                    "move it to a CUDA section"
                )
            archs[section.title], said = section_archs(
                section, toolchain.cuda, toolchain.gpus, settings
            )
            notes += said
    if not (owners or only):
        raise KilnError(
            f"build.toml lists no C++ or CUDA source for {toolchain.backend}; add one, "
            "or use [torch-noarch] for a kernel in Python alone"
        )

    every_folder = tuple(folder for section in sections for folder in section.include)
    from_cmake = Section("CMakeLists.txt", f"cpp-{toolchain.backend}", include=every_folder)
    archs[from_cmake.title] = merged(arch for chosen in archs.values() for arch in chosen)
    # The list is that of CMake's last run. build.toml or the backend may have changed since.
    added = [
        path
        for path in added
        if path not in owners and (archs[from_cmake.title] or not path.endswith(".cu"))
    ]
    owners |= {source: [from_cmake] for source in added}

    framework = framework_of(project, toolchain, pybind11=pybind11)
    common = _common_flags(framework, toolchain, settings)
    units = []
    for source, sharing in owners.items():
        language = LANGUAGES[Path(source).suffix]
        own_folders = [folder for section in sharing for folder in section.include]
        folders = dict.fromkeys([*own_folders, "csrc", *libraries])
        includes = [f"-I{project.root / folder}" for folder in folders]
        is_cuda = language == "CUDA"
        own = [flag for s in sharing for flag in (s.cuda_flags if is_cuda else s.cxx_flags)]
        own, said = with_torchs_standard(own, toolchain.torch, project.root, source, includes)
        notes += [f"{sharing[0].title}: {note}" for note in said]
        if is_cuda:
            targets = merged(arch for section in sharing for arch in archs[section.title])
            flags = _nvcc_flags(framework, toolchain, settings, targets, own)
            flags = [*_same_bytes_flags(source, toolchain, settings), *flags]
        else:
            flags = _cxx_flags(framework, toolchain, settings, own)
        units.append(Unit(source, language, (*includes, *common, *flags), source in added))
    search_folders = {folder for section in sections for folder in section.include}
    # A fetched library has an absolute path, and never changes.
    search_folders.update(folder for folder in libraries if not folder.startswith("/"))
    return Plan(
        framework=framework,
        units=tuple(unit for unit in units if only in (None, owners[unit.source][0].title)),
        link_flags=_link_flags(framework, toolchain, settings, units),
        search_folders=tuple(
            sorted(search_folders | {str(Path(s).parent) for s in owners if s not in added})
        ),
        unreported_inputs=_unreported_inputs(sections, units, settings),
        archs=merged(arch for chosen in archs.values() for arch in chosen),
        jobs=max(1, settings.max_jobs // settings.nvcc_threads)
        if any(archs.values())
        else settings.max_jobs,
        notes=tuple(dict.fromkeys(notes)),
    )


def wanted_libraries(project: Project, toolchain: Toolchain) -> list[str]:
    """The header libraries that this build's sections depend on."""
    sections, _ = _select_sections(project, toolchain)
    names = dict.fromkeys(name for section in sections for name in section.depends)
    return [name for name in names if name not in NOT_HEADERS]


def _within_reach(root: Path, section: Section) -> Section:
    """Nix gives a section links without their targets. Those are left to the whole build."""

    def is_cut_off(path: Path) -> bool:
        return not os.path.isfile(path) and os.path.realpath(path) != str(path)  # noqa: PTH113

    return replace(section, src=tuple(path for path in section.src if not is_cut_off(root / path)))


def _same_bytes_flags(source: str, toolchain: Toolchain, settings: Settings) -> list[str]:
    """Without these, nvcc's symbols hold its process id and a hash of the source's folder."""
    assert toolchain.cuda is not None
    seed = zlib.crc32(source.encode())
    flags = [f"--frandom-seed={seed}"] if toolchain.cuda.takes_seed else []
    flags.append("--objdir-as-tempdir")
    # Debuggers and profilers need the real path.
    if settings.release or settings.profile == "optimised":
        flags.append(f"-Xcudafe=--orig_src_path_name=/kiln/{seed}.cu")
    if not toolchain.cuda.takes_seed:
        unit = storage.fingerprint(source)[:16]
        flags += ["--pre-include=kiln_unit.h", f"-DKILN_UNIT=kiln_unit_{unit}"]
    return flags


def _unreported_inputs(
    sections: list[Section], units: list[Unit], settings: Settings
) -> tuple[str, ...]:
    known = (*LANGUAGES, *HEADER_SUFFIXES)
    paths = {path for section in sections for path in section.src if not path.endswith(known)}
    flags = [flag for unit in units for flag in unit.flags]
    flags += [flag for name in FLAG_VARIABLES for flag in settings.flags_in(name)]
    # Each of CMake's arguments may hold several flags.
    flags += [word for argument in settings.cmake_args for word in argument.split()]
    paths.update(_FILE_OF_FLAGS.findall("\n".join(flags)))
    return tuple(sorted(paths))


def _check_bounds(project: Project, toolchain: Toolchain) -> None:
    torch, cuda = toolchain.torch, toolchain.cuda
    if torch and not project.torch_bounds.admits(torch.version):
        raise KilnError(
            f"build.toml asks for Torch {project.torch_bounds}, but {torch.full_version} is "
            "installed; install one of those, or change minver and maxver in [torch]"
        )
    stable_abi = project.stable_abi.get(toolchain.backend)
    if torch and stable_abi and stable_abi > torch.version:
        raise KilnError(
            f"build.toml targets the stable ABI of Torch {stable_abi}, but {torch.full_version} "
            "is installed; upgrade Torch, or lower stable-abi"
        )
    if cuda and not project.cuda_bounds.admits(cuda.version):
        raise KilnError(
            f"build.toml asks for CUDA {project.cuda_bounds}, but {cuda.nvcc} is {cuda.version}; "
            "set CUDA_HOME to such a toolkit, or change minver and maxver in [general.cuda]"
        )


def _select_sections(project: Project, toolchain: Toolchain) -> tuple[list[Section], list[str]]:
    cuda = toolchain.cuda
    selected, notes = [], []
    for section in project.sections:
        if section.backend != toolchain.backend:
            continue
        if cuda and section.cuda_minver and section.cuda_minver > cuda.version:
            needs = f"it needs CUDA {section.cuda_minver}, and nvcc is {cuda.version}"
            notes.append(f"{section.title} is left out: {needs}")
            continue
        selected.append(section)
    if notes and not selected:
        raise KilnError(f"{notes[0]}; no CUDA section remains, so set CUDA_HOME to a newer toolkit")
    if project.sections and not selected:
        notes.append(
            f"build.toml has no section for {toolchain.backend}; building the binding alone"
        )
    notes += [
        f"{section.title}: {path} is not compiled; rename it to .cpp"
        for section in selected
        for path in section.src
        if path.endswith(".c")
    ]
    return [project.binding, *selected], notes


def system_folders(framework: Framework, toolchain: Toolchain) -> list[Path]:
    """The headers that Kiln chose. Naming the compiler's own again would break `#include_next`."""
    folders = [*framework.include, *(toolchain.cuda.include if toolchain.cuda else ())]
    return [folder for folder in folders if folder != Path("/usr/include")]


def _common_flags(framework: Framework, toolchain: Toolchain, settings: Settings) -> list[str]:
    system = system_folders(framework, toolchain)
    system += rival_folders(settings, system)
    return [
        # The folder's name also lets "../torch-ext/registration.h" find the header.
        f"-I{resources.CMAKE / 'include/torch-ext'}",
        *(word for folder in system for word in ("-isystem", str(folder))),
        name_flag(framework.name_macro),
        *(f"-D{define}" for define in (*framework.defines, f"{toolchain.backend.upper()}_KERNEL")),
    ]


def _cxx_flags(
    framework: Framework, toolchain: Toolchain, settings: Settings, own: list[str]
) -> list[str]:
    flags = [f"-std=gnu++{framework.standard}", "-fPIC"]
    if toolchain.cxx.is_gcc:
        # Or two kernels in one process would share the statics of inline functions.
        flags.append("-fno-gnu-unique")
    if settings.profile == "lineinfo":
        flags.append("-g1")
    if settings.profile == "debug":
        # Activating conda's compilers puts -O2 in CXXFLAGS.
        flags.append("-O0")
    return [*flags, *own]


def _nvcc_flags(
    framework: Framework,
    toolchain: Toolchain,
    settings: Settings,
    archs: Iterable[Arch],
    own: list[str],
) -> list[str]:
    assert toolchain.cuda is not None
    flags = ["--expt-relaxed-constexpr", "--expt-extended-lambda", "-Xcompiler=-fPIC"]
    flags += ["-DENABLE_FP8", "-DONNX_NAMESPACE=onnx_c2"]
    # nvcc warns about a second -std.
    if not any(flag.startswith(("-std", "--std")) for flag in own):
        flags.append(f"-std=c++{framework.standard}")
    if toolchain.cuda.host.is_gcc:
        flags.append("-Xcompiler=-fno-gnu-unique")
    flags += {"debug": ["-G"], "lineinfo": ["-lineinfo", "-Xcompiler=-g1"]}.get(
        settings.profile, []
    )
    if settings.nvcc_threads > 1:
        flags.append(f"--threads={settings.nvcc_threads}")
    flags += [flag for arch in archs for flag in arch.gencode_flags()]
    if toolchain.cuda.version < (12, 8):
        own = [flag for flag in own if "-static-global-template-stub" not in flag]
    return [*flags, *own]


def _link_flags(
    framework: Framework, toolchain: Toolchain, settings: Settings, units: list[Unit]
) -> tuple[str, ...]:
    libraries = [*framework.libraries, *([toolchain.cuda.cudart] if toolchain.cuda else [])]
    has_openmp = any("-fopenmp" in re.split("[=,]", flag) for u in units for flag in u.flags)
    exports = f"--version-script={resources.CMAKE / 'exports.map'}"
    return (
        # Most of a link is reading Torch's symbols, which gold does in half the time.
        *(["-fuse-ld=gold"] if toolchain.cxx.has_gold and not settings.release else []),
        "-Xlinker",
        exports,
        f"-B{INERT_START_FILES}/",
        # Before Torch, which exports some of its own libstdc++, and may stop doing so.
        *(["-lstdc++"] if settings.release else []),
        "-Wl,--push-state,--as-needed",
        *map(str, libraries),
        "-Wl,--pop-state",
        *(["-fopenmp"] if has_openmp and not framework.brings_openmp else []),
    )
