"""Real CUDA toolkits, altered copies of them, and stand-ins for Torch and the driver."""

import shutil

from rattler.package_streaming import extract

from helpers import CUDA_WHEELS, run
from kernel_kiln.pins.download import download
from kernel_kiln.pins.lockfile import OWN_PINS, read_lock

CUDA_TORCH = CUDA_WHEELS.parents[1] / "torch"


def install_cuda_12(folder):
    """The toolkit that Nix uses: conda-forge's 12.8, which has no library headers."""
    for pin in read_lock(OWN_PINS)["layers"]["cuda128"]:
        if pin["name"].startswith("cuda-"):
            archive = download(pin, folder)
            tree = folder / "unpacked"
            extract(archive, tree)
            shutil.copytree(tree, folder / "cuda", symlinks=True, dirs_exist_ok=True)
            shutil.rmtree(tree)
            archive.unlink()
    return folder / "cuda"


def linked_toolkit(folder):
    """CUDA 13.0 as links, any of which a test may replace."""
    run("cp", "-r", "--symbolic-link", CUDA_WHEELS, folder)
    # nvcc looks beside its real file. So does gcc for a header, if that path is the shorter.
    for name in ("bin/nvcc", "include/cuda_runtime.h"):
        (folder / name).unlink()
        shutil.copy(CUDA_WHEELS / name, folder / name)
    return folder


def rewrite(link, old, new):
    text = link.read_text()
    assert old in text
    link.unlink()
    link.write_text(text.replace(old, new))


def torch_for(cuda, site):
    """A Torch with no NVIDIA wheels beside it, which says that it was built for `cuda`."""
    (site / "torch").mkdir(parents=True)
    (site / "torch/__init__.py").write_text("raise RuntimeError('Torch was imported')\n")
    version = f"__version__ = '2.11.0+cu{cuda.replace('.', '')}'\ncuda = '{cuda}'\n"
    (site / "torch/version.py").write_text(version)
    for name in ("include", "lib", "share"):
        (site / "torch" / name).symlink_to(CUDA_TORCH / name)
    return site


def fake_driver(folder, cuda=13000, capability=(8, 9), status=0, more=""):
    """A stand-in for NVIDIA's driver, with one GPU. Put the folder in LD_LIBRARY_PATH."""
    folder.mkdir(exist_ok=True)
    major, minor = capability
    (folder / "driver.c").write_text(
        "#include <string.h>\n"
        f"int cuInit(unsigned flags) {{ return {status}; }}\n"
        f"int cuDriverGetVersion(int* version) {{ *version = {cuda}; return 0; }}\n"
        "int cuDeviceGetCount(int* count) { *count = 1; return 0; }\n"
        "int cuDeviceGet(int* device, int index) { *device = index; return 0; }\n"
        'int cuDeviceGetName(char* name, int size, int device) { strcpy(name, "Toy"); return 0; }\n'
        "int cuDeviceGetAttribute(int* value, int which, int device) {\n"
        f"  *value = which == 75 ? {major} : which == 76 ? {minor} : -1; return 0; }}\n"
        f"{more}\n"
    )
    run("gcc", "-shared", "-fPIC", "driver.c", "-o", "libcuda.so.1", cwd=folder)
    return folder
