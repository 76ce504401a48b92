"""nvcc as a `DeviceCompiler`: its flags, and what it cannot take."""

import re
import zlib
from collections.abc import Iterable, Sequence
from pathlib import Path

from kernel_kiln.backends.cuda import driver_calls, majors, relocatable
from kernel_kiln.backends.cuda.architectures import Arch, merged
from kernel_kiln.backends.cuda.targets import ignores_local_gpus, section_archs
from kernel_kiln.backends.cuda.toolkit import CudaToolkit
from kernel_kiln.backends.protocol import DeviceLink
from kernel_kiln.project.model import Project, Section
from kernel_kiln.settings import Settings
from kernel_kiln.util import Diagnostic, KilnError, storage

_PROFILE_FLAGS = {"optimised": [], "debug": ["-G"], "lineinfo": ["-lineinfo", "-Xcompiler=-g1"]}


class CudaCompiler:
    is_nvcc = True
    driver_library = "cuda"

    def __init__(self, toolkit: CudaToolkit, gpus: tuple[Arch, ...], settings: Settings) -> None:
        self._toolkit, self._gpus, self._settings = toolkit, gpus, settings
        self.path, self.version, self.identity = toolkit.nvcc, toolkit.version, toolkit.identity
        self.host = toolkit.host
        self.include: Sequence[Path] = toolkit.include
        self.libraries: Sequence[Path] = [toolkit.cudart]
        self.library_folders: Sequence[Path] = toolkit.library_folders
        self.local_archs: Sequence[str] = [str(gpu) for gpu in gpus]
        self.has_target = ignores_local_gpus(settings) or bool(gpus)
        self.jobs = max(1, settings.max_jobs // settings.nvcc_threads)

    def check_project(self, project: Project) -> None:
        if not project.cuda_bounds.admits(self.version):
            raise KilnError(
                f"build.toml asks for CUDA {project.cuda_bounds}, but {self.path} is "
                f"{self.version}; set CUDA_HOME to such a toolkit, or change minver and maxver in "
                "[general.cuda]",
                "version-bounds",
            )

    def why_left_out(self, section: Section) -> Diagnostic | None:
        if not section.cuda_minver or section.cuda_minver <= self.version:
            return None
        needs = f"it needs CUDA {section.cuda_minver}, and nvcc is {self.version}"
        hint = "no CUDA section remains, so set CUDA_HOME to a newer toolkit"
        return Diagnostic("version-bounds", f"{section.title} is left out: {needs}", hint=hint)

    def choose_archs(self, section: Section) -> tuple[Sequence[str], list[str]]:
        archs, notes = section_archs(section, self._toolkit, self._gpus, self._settings)
        return [str(arch) for arch in archs], notes

    def merge_archs(self, archs: Iterable[str]) -> tuple[str, ...]:
        return tuple(str(arch) for arch in merged(map(Arch.parse, archs)))

    def section_flags(self, section: Section) -> Sequence[str]:
        return section.cuda_flags

    def flags(self, source: str, archs: Sequence[str], standard: int, own: list[str]) -> list[str]:
        flags = self._reproducibility_flags(source)
        flags += ["--expt-relaxed-constexpr", "--expt-extended-lambda", "-Xcompiler=-fPIC"]
        flags += ["-DENABLE_FP8", "-DONNX_NAMESPACE=onnx_c2"]
        # nvcc warns about a second -std.
        if not any(flag.startswith(("-std", "--std")) for flag in own):
            flags.append(f"-std=c++{standard}")
        if self.host.is_gcc:
            flags.append("-Xcompiler=-fno-gnu-unique")
        flags += _PROFILE_FLAGS[self._settings.profile]
        if self._settings.nvcc_threads > 1:
            flags.append(f"--threads={self._settings.nvcc_threads}")
        for arch in archs:
            flags += Arch.parse(arch).gencode_flags()
        if self.version < (12, 8):
            own = [flag for flag in own if "-static-global-template-stub" not in flag]
        flags += [f"-Xcompiler={flag}" for flag in self._settings.sanitizer_flags]
        return relocatable.adapted([*flags, *own])

    def needs_device_link(self, imports: Sequence[str]) -> bool:
        return any(name.startswith(relocatable.REGISTRATION_PREFIX) for name in imports)

    def device_link(
        self, commands: Iterable[Sequence[str]], archs: Sequence[str], scratch: Path
    ) -> DeviceLink:
        # With no such source, the relocatable code came in a static library.
        targets = relocatable.link_architectures(commands) or [
            Arch.parse(arch).gencode_flags()[0] for arch in archs
        ]
        nvcc = relocatable.nvcc_for_lto(self._toolkit, scratch) if "-dlto" in targets else self.path
        if self._settings.release:
            nvcc = relocatable.without_place(nvcc, nvcc.parent.parent, scratch / "toolkit")
        command = [str(nvcc), f"-ccbin={self.host.path}", "-dlink", "-Xcompiler=-fPIC"]
        command += ["-allow-unsupported-compiler", "--objdir-as-tempdir", *targets]
        command += ["--frandom-seed=1"] if self._toolkit.takes_seed else []
        runtimes = [folder / "libcudadevrt.a" for folder in self.library_folders]
        runtime = next(filter(Path.is_file, runtimes), None)
        if runtime is None:
            return DeviceLink(command, [])
        folder = runtime.parent
        if self._settings.release:
            folder = relocatable.without_place(folder, folder, scratch / "runtime")
        return DeviceLink([*command, f"-L{folder}"], [runtime])

    def driver_definitions(self, imports: Sequence[str]) -> str:
        headers = filter(None, map(self._toolkit.find_header, driver_calls.HEADERS))
        return driver_calls.driver_definitions(imports, headers)

    def _reproducibility_flags(self, source: str) -> list[str]:
        """Without these, nvcc's symbols hold its process id and a hash of the source's folder."""
        seed = zlib.crc32(source.encode())
        flags = [f"--frandom-seed={seed}"] if self._toolkit.takes_seed else []
        flags.append("--objdir-as-tempdir")
        # Debuggers and profilers need the real path.
        if self._settings.release or self._settings.profile == "optimised":
            flags.append(f"-Xcudafe=--orig_src_path_name=/kiln/{seed}.cu")
        if not self._toolkit.takes_seed:
            unit = storage.fingerprint(source)[:16]
            flags += ["--pre-include=kiln_unit.h", f"-DKILN_UNIT=kiln_unit_{unit}"]
        return flags

    def check_paths(self, source: str, flags: Sequence[str]) -> None:
        """nvcc splits its arguments at commas, and hands them to a shell in double quotes."""
        _refuse(r"[`$]|,(?!.*/)", source)
        folders = [flag[2:] for flag in flags if flag.startswith("-I")]
        # `csrc` is always searched. Its parent, the project's folder, is left out of the commands.
        parents = [folder.removesuffix("csrc") for folder in folders if folder.endswith("/csrc")]
        root = min(parents, key=len, default="")
        for folder in folders:
            _refuse("`", folder)
            if folder.startswith(root):
                _refuse("[,']", folder.removeprefix(root))

    def check_headers(self, paths: Iterable[Path]) -> None:
        """Structures such as cudaDeviceProp have another layout in each major version."""
        for path in paths:
            major = majors.of_header(path)
            if major not in (None, self.version.major):
                raise KilnError(
                    f"the sources include {path}, which is of CUDA {major}, and {self.path} is "
                    f"CUDA {self.version}; take its folder out of `include`, the flags and CPATH, "
                    f"or install that header for CUDA {self.version.major}",
                    "cuda-major",
                )

    def preprocessor(self) -> list[str]:
        command = [str(self.path), f"-ccbin={self.host.path}", "-Xcompiler=-dD"]
        return [*command, *self._settings.flags_in("CUDAFLAGS")]

    def cmake_variables(self, archs: Sequence[str]) -> dict[str, Sequence[str]]:
        parsed = map(Arch.parse, archs)
        seed = ["--frandom-seed=1"] if self._toolkit.takes_seed else []
        return {
            "DEVICE_MODULE": [str(Path(__file__).resolve().with_name("language.cmake"))],
            "NVCC": [str(self.path)],
            "NVCC_HOST": [str(self.host.path)],
            "CUDA_ARCHITECTURES": [a.code if a.ptx else f"{a.code}-real" for a in parsed],
            "CUDA_FLAGS": ["--objdir-as-tempdir", *seed],
            "CUDA_LIBRARIES": [str(self._toolkit.cudart.parent)],
        }

    def header_hints(self, header: str) -> Iterable[str]:
        return map(str, self._toolkit.missing_header(header, "the kernel"))


def _refuse(pattern: str, path: str) -> None:
    if found := re.search(pattern, path):
        problem = f"nvcc cannot take {found[0]!r} in the path {path!r}; rename it"
        raise KilnError(problem, "special-character")
