"""Try nvcc with its host compiler. Only a real failure can show that a toolchain is unfit."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from kernel_kiln.backends.cuda.search import version_of
from kernel_kiln.backends.cuda.toolkit import CudaToolkit
from kernel_kiln.toolchain.probes import Probes
from kernel_kiln.util.process import QUERY_LIMIT, run

_KERNEL = "__global__ void fill(int* out) { *out = 1; }\nvoid run() { fill<<<1, 1>>>(nullptr); }\n"
_HEADERS = ("cuda_runtime.h", "cuda_runtime_api.h", "crt/host_config.h", "crt/host_runtime.h")


class Trial(NamedTuple):
    # The release of each part of the toolkit that tells it.
    parts: dict[str, str]
    # nvcc's words, if it failed.
    failure: str | None

    @property
    def is_mixed(self) -> bool:
        return len(set(self.parts.values())) > 1


def try_toolkit(probes: Probes, cuda: CudaToolkit, flags: Sequence[str], *, whole: bool) -> Trial:
    """Unless it is to be `whole`, a toolkit of one release only preprocesses, which is quick."""
    headers = [folder / name for folder in cuda.include for name in _HEADERS]
    wheels = _wheel_versions(cuda)

    def probe() -> tuple[dict[str, Any], list[str]]:
        parts = {"nvcc": str(cuda.version), **_parts(probes, cuda), **wheels}
        step = "-c" if whole or Trial(parts, None).is_mixed else "-E"
        answer = {"parts": parts, "failure": _failure(probes, cuda, [*flags, step])}
        return answer, [str(path) for path in headers]

    question = ["trial", str(cuda.nvcc), cuda.identity, str(cuda.host.path), cuda.host.identity]
    answer = probes.ask([*question, str([flags, wheels, whole, cuda.include])], probe)
    return Trial(answer["parts"], answer["failure"])


def _failure(probes: Probes, cuda: CudaToolkit, flags: list[str]) -> str | None:
    import tempfile

    env = {**os.environ, **probes.variables, "LC_ALL": "C", "CCACHE_DISABLE": "1"}
    include = [word for folder in cuda.include for word in ("-isystem", str(folder))]
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "trial.cu")
        source.write_text(_KERNEL)
        command = [str(cuda.nvcc), f"-ccbin={cuda.host.path}", *include, *flags, str(source)]
        result = run([*command, "-o", f"{folder}/trial.out"], env=env, timeout=QUERY_LIMIT)
    return (result.stderr or result.stdout).strip() if result.status else None


def _parts(probes: Probes, cuda: CudaToolkit) -> dict[str, str]:
    parts = {}
    if cuda.ptxas and (version := version_of(probes, cuda.ptxas)):
        parts["ptxas"] = str(version)
    # cicc has no --version, but holds the line that it writes into PTX.
    if cuda.cicc and (found := _search(cuda.cicc, rb"Cuda compilation tools, release (\d+\.\d+)")):
        parts["nvvm"] = found
    header = cuda.find_header("cuda_runtime_api.h")
    if header and (found := _search(header, rb"#define CUDART_VERSION +(\d+)")):
        parts["cudart"] = f"{int(found) // 1000}.{int(found) % 1000 // 10}"
    return parts


def _wheel_versions(cuda: CudaToolkit) -> dict[str, str]:
    """The crt headers do not name their release, but their wheel does."""
    site = cuda.wheel_site
    names = [path.name for path in site.glob("nvidia_cuda_crt-*.dist-info")] if site else []
    found = re.search(r"-(\d+\.\d+)", " ".join(names))
    return {"crt": found[1]} if found else {}


def _search(path: Path, pattern: bytes) -> str | None:
    import mmap

    try:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            found = re.search(pattern, data)
            return found[1].decode() if found else None
    except (OSError, ValueError):
        return None
