"""conda-forge's own PyTorch, with its compilers activated."""

import asyncio
import json
import os
import shutil
import sysconfig

import pytest
from rattler import VirtualPackage, install, solve

from helpers import REPO, Kernel, error_code, error_line, explained, kiln
from kernel_kiln.pins.conda import conda_forge_url

pytestmark = pytest.mark.compile


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    async def create():
        python = f"python {sysconfig.get_python_version()}.*"
        # OpenBLAS is a tenth of MKL's size.
        specs = [python, "pytorch 2.13.* cpu_generic*", "gxx_linux-64"]
        records = await solve([conda_forge_url()], specs, virtual_packages=VirtualPackage.detect())
        await install(records, folder / "env", cache_dir=folder / "packages", show_progress=False)

    folder = tmp_path_factory.mktemp("conda")
    asyncio.run(create())
    # After its own packages, it sees `kernels`, pytest and the rest of the suite's.
    (site,) = folder.glob("env/lib/python3.??/site-packages")
    (site / "suite.pth").write_text(f"{REPO / 'builder'}\n{sysconfig.get_path('purelib')}\n")
    yield folder / "env"
    shutil.rmtree(folder)


def activated(kernel, prefix, command, **options):
    steps = f'for each in "$CONDA_PREFIX"/etc/conda/activate.d/*.sh; do . "$each"; done; {command}'
    path = f"{prefix}/bin:{sysconfig.get_path('scripts')}:{os.defpath}"
    return kernel.run("bash", "-c", steps, CONDA_PREFIX=prefix, PATH=path, **options)


def test_a_new_project_builds_trimmed_and_passes_its_tests(prefix, tmp_path):
    kiln("init", "--name=acme/my-op", "--backends=cpu", cwd=tmp_path)
    kernel = Kernel(tmp_path / "my-op")
    kernel.edit("csrc/relu_cpu.cpp", "#include", "#include <torch/all.h>\n#include")
    output = activated(kernel, prefix, "python setup.py build_kernel --explain")
    assert explained("csrc/relu_cpu.cpp", output).splitlines()[0].endswith("MB, trimmed")
    assert "warning" not in output
    assert "5 passed" in activated(kernel, prefix, "python -m pytest")
    report = json.loads(activated(kernel, prefix, "python -m kernel_kiln doctor --json"))
    assert report["verdict"] == "ok"
    assert report["compiler"]["path"].startswith(str(prefix))
    assert report["torch"]["path"].startswith(str(prefix))


def test_its_flags_do_not_cancel_a_debug_build(prefix, tiny):
    tiny.write("include/value.h", '#ifdef __OPTIMIZE__\n#error\n#endif\n#define VALUE ""')
    activated(tiny, prefix, "python setup.py build_kernel --debug")
    assert tiny.metadata()["kiln"]["profile"] == "debug"


def test_no_hint_has_pip_replace_it(prefix, tiny):
    output = activated(tiny, prefix, "python setup.py build_kernel --backend=cuda", status=1)
    assert error_code(output) == "cpu-torch"
    line = error_line(output)
    assert "conda install" in line
    assert "pip" not in line.partition("run `")[2]
