"""A backend is one entry in platforms.toml and one folder. This one's device compiler is g++."""

import shutil

import pytest

from helpers import LITTER, REPO, compiled, error_code

pytestmark = pytest.mark.compile

ENTRY = """
[[backend]]
name = "rocm"
tag = "rocm"
languages = { ".toy" = "TOY" }
toolkit_key = "rocmVersion"
"""
BACKEND = """
from kernel_kiln.backends.cpu.backend import CpuBackend
from kernel_kiln.util.versions import Version


class Compiler:
    version, identity, is_nvcc, has_target, jobs = Version(6, 4), "toy", False, True, 2
    include = libraries = library_folders = local_archs = ()
    driver_library = "toy"

    def __init__(self, host):
        self.host, self.path = host, host.path

    def check_project(self, project): pass
    def check_paths(self, source, flags): pass
    def check_headers(self, paths): pass
    def why_left_out(self, section): return None
    def choose_archs(self, section): return ["gfx942"], []
    def merge_archs(self, archs): return tuple(sorted(set(archs)))
    def section_flags(self, section): return ()
    def flags(self, source, archs, standard, own): return ["-fPIC", "-xc++", f'-DARCH="{archs[0]}"']
    def needs_device_link(self, imports): return False
    def driver_definitions(self, imports): return ""
    def cmake_variables(self, archs): return {"DEVICE_MODULE": [__file__ + ".cmake"]}


class Toy(CpuBackend):
    name = "rocm"

    def find_compiler(self, search):
        return Compiler(search.cxx)


BACKEND = Toy()
"""
CMAKE = """
macro(_kiln_enable_device_language)
  set_source_files_properties(src/answer.toy PROPERTIES LANGUAGE CXX)
endmacro()
macro(_kiln_prepare_device_additions)
endmacro()
"""


def test_a_new_backend_needs_no_other_change(tiny, tmp_path):
    tiny.edit("build.toml", '["cpu", "cuda"]', '["rocm"]')
    tiny.edit("build.toml", 'language = "cpp-cpu"', 'language = "cpp-rocm"')
    tiny.edit("build.toml", "src/answer.cpp", "src/answer.toy")
    tiny.write("src/answer.toy", "#if ROCM_KERNEL\nconst char* answer() { return ARCH; }\n#endif")
    assert error_code(tiny.build(status=1)) == "unsupported-backend"

    for folder in ("builder", "templates"):
        shutil.copytree(REPO / folder, tmp_path / "kiln" / folder, ignore=LITTER)
    package = tmp_path / "kiln/builder/kernel_kiln"
    with (package / "platforms.toml").open("a") as table:
        table.write(ENTRY)
    (package / "backends/rocm").mkdir()
    (package / "backends/rocm/backend.py").write_text(BACKEND)
    (package / "backends/rocm/backend.py.cmake").write_text(CMAKE)

    output = tiny.build(PYTHONPATH=package.parent)
    assert compiled(output) == ["src/answer.toy", "torch-ext/report.cpp"]
    assert "-cxx11-rocm64-" in tiny.variant().name
    assert tiny.metadata()["backend"] == {"type": "rocm", "archs": ["gfx942"]}
    assert tiny.answer() == "gfx942"
    assert compiled(tiny.build(PYTHONPATH=package.parent)) == []
