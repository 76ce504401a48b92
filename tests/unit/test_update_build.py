"""`kiln update-build`, and how the other commands meet an old edition."""

import re
import tomllib

import pytest
from kernels._rust import Build

from helpers import error_code, error_line, kiln
from kernel_kiln.project.editions import older_edition
from kernel_kiln.project.reader import read_project
from kernel_kiln.project.update import update_build
from kernel_kiln.util.diagnostics import KilnError

# A line that starts with - is only in the old file, and one with + only in the new.
EDITION_1 = """\
 # Heading
 [general]
-name = "my_op"  # package
+name = "my-op"  # package
+version = 1
+edition = 6
+license = "MIT"
+backends = ["cuda", "metal", "rocm"]

 [torch]
 src = ["binding.cpp"]

 [kernel.plain]
+language = "cpp-cuda"
 depends = ["torch"]
 src = ["a.cu"]

 # Two vendors
 [kernel."for both"]
-  language   = "cuda-hipify" # hipified
+  language   = "cpp-cuda" # hipified
   cuda-capabilities = ["8.0"]
-  rocm-archs = [
-    "gfx942", # MI300
-  ]
+  # rocm-archs = [
+  #     "gfx942", # MI300
+  #   ]
   depends = ["torch"]
   src = ["b.cu"]

 [kernel.apple]
-language = "metal"
+language = "cpp-metal"
 depends = []
 src = ["c.metal"]
+
+[kernel."for both_rocm"]
+language = "cpp-rocm"
+rocm-archs = ["gfx942"]
+depends = ["torch"]
+src = ["b.cu"]
"""
UNIVERSAL_1 = """\
 [general]
 name = "op"
+version = 1
+edition = 6
+license = "MIT"
+backends = ["cann", "cpu", "cuda", "metal", "neuron", "rocm", "xpu"]

-[torch] # Triton
-universal = true
-src = ["unused.cpp"]
+[torch-noarch] # Triton
+# universal = true
+# src = ["unused.cpp"]
 pyext = ["py", "json"]
"""
EDITION_2 = """\
 [general]
 name = "op"
-universal = false # compiled
+version = 1
+edition = 6
+license = "MIT"
+backends = ["xpu", "cuda"] # compiled
 # For wgmma
-cuda-minver = "12.4"
-python-depends = ["einops", "nvidia-cutlass-dsl"] # both
+cuda.minver = "12.4"
+# python-depends = ["einops", "nvidia-cutlass-dsl"] # both
+python-depends = ["einops"]
+cuda.python-depends = ["nvidia-cutlass-dsl"]

 [kernel.intel]
-backend = "xpu"
+language = "cpp-xpu"
 depends = [
-  "cutlass_sycl", # GEMM
+  "sycl_tla", # GEMM
 ]
 src = []

 [general.hub]
 repo-id = "a/op"

 [torch]
 src = ["binding.cpp"]

 [kernel.nvidia]
-backend = 'cuda'
+language = "cpp-cuda"
 depends = []
 src = ["a.cu"]
"""
EDITION_3 = """\
 [general]
 name = "op"
+version = 1
+edition = 6
+license = "MIT"
 backends = ["cuda"]

 [kernel]
+
+[torch-noarch]
"""
EDITION_4 = """\
 [general]
 name = "op"
 version = 0 # unstable
+edition = 6
 license = "MIT"
 backends = ["cpu"]

 [torch]
 stable-abi = "2.10"

 # Vendored
 [header-library.tiny]
 path = "third_party"

 [kernel.cpu]
 src = ["a.cpp"]
-backend="cpu"#terse
+language="cpp-cpu"#terse
 depends = ["tiny"]
"""
EDITION_5 = """\
 general.name = "op"
 general.version = 2
-general.edition = 5 # was 4
+general.edition = 6 # was 4
 general.license = "MIT"
 general.backends = ["cpu", "cuda"]
 torch.stable-abi = { cuda = "2.9" }
 [kernel]
-one = { backend = "cpu", depends = [], src = [] }
-two.backend = "cuda"
+one = { language = "cpp-cpu", depends = [], src = [] }
+two.language = "cpp-cuda"
 two.depends = []
 two.src = []
"""
TERSE_1 = """\
-general = {name = "op"}
-torch.universal = true
-torch.pyext = ["py"]
+general = {name = "op", version = 1, edition = 6, license = "MIT", backends = ["cann", "cpu", \
"cuda", "metal", "neuron", "rocm", "xpu"]}
+# universal = true
+torch-noarch.pyext = ["py"]
-kernel.k = {src = [], rocm-archs = [], depends = []}
+kernel.k = {language = "cpp-cuda", src = [],  depends = []}
"""
CASES = {
    "1": (EDITION_1, ["added [kernel.for both_rocm]", "renamed the kernel my_op to my-op"]),
    "1 universal": (UNIVERSAL_1, ["dropped torch.src = ['unused.cpp']", "added version = 1"]),
    "1 terse": (TERSE_1, ["dropped kernel.k.rocm-archs"]),
    "2": (EDITION_2, ["general.cuda.minver", "moved nvidia-cutlass-dsl", "to sycl_tla"]),
    "3": (EDITION_3, ["added [torch-noarch]", "added the licence MIT"]),
    "4": (EDITION_4, []),
    "5": (EDITION_5, []),
}


def side(case, sign):
    return "".join(f"{line[1:]}\n" for line in case.splitlines() if line[:1] in ("", " ", sign))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "build.toml"


@pytest.mark.parametrize(
    "saved",
    [str.encode, lambda text: text.replace("\n", "\r\n").rstrip().encode("utf-8-sig")],
    ids=["plain", "windows"],
)
@pytest.mark.parametrize("name", CASES)
def test_only_what_the_edition_changed_is_changed(path, name, saved):
    case, expected_notes = CASES[name]
    path.write_bytes(saved(side(case, "-")))
    path.chmod(0o640)
    edition, notes = update_build(path.parent, "MIT")
    assert path.read_bytes() == saved(side(case, "+"))
    assert (edition, path.stat().st_mode & 0o777) == (int(name[0]), 0o640)
    assert bool(notes) == bool(expected_notes)
    assert [part for part in expected_notes if part not in "\n".join(notes)] == []
    # The real parser does not know Kiln's header libraries.
    if not read_project(path.parent).header_libraries:
        Build.open(path.parent)
    written = path.stat()
    assert update_build(path.parent) == (6, [])
    assert path.stat().st_ino == written.st_ino


@pytest.mark.parametrize("case", [EDITION_4, EDITION_5], ids=["4", "5"])
def test_an_edition_that_kiln_reads_keeps_its_meaning(path, case):
    path.write_text(side(case, "-"))
    before = read_project(path.parent)
    update_build(path.parent)
    assert read_project(path.parent) == before


@pytest.mark.parametrize("name", ["1", "1 universal", "2", "3"])
def test_an_old_edition_is_refused_in_one_line(path, name):
    path.write_text(side(CASES[name][0], "-"))
    with pytest.raises(KilnError, match=rf"\A.*edition {name[0]}.*update-build.*\Z") as error:
        read_project(path.parent, has_sources=False)
    assert error.value.diagnostic.code == "old-edition"


PLAIN_4 = side(EDITION_4, "-").replace('stable-abi = "2.10"', "")


@pytest.mark.parametrize(
    ("old", "new", "edition", "key", "code"),
    [
        ('license = "MIT"', "", 3, "general.license", "missing-key"),
        ("[torch]", "", 3, "", "missing-key"),
        ("license", "licence", None, "general.licence", "unknown-key"),
        ("[torch]", "[troch]", None, "troch", "unknown-key"),
        ('backends = ["cpu"]', "", None, "general.backends", "missing-key"),
        ('license = "MIT"', "edition = 5", None, "general.license", "missing-key"),
    ],
)
def test_a_mistake_in_a_later_edition_is_reported_as_one(path, old, new, edition, key, code):
    path.write_text(PLAIN_4.replace(old, new))
    assert older_edition(tomllib.loads(path.read_text())) == edition
    with pytest.raises(KilnError) as error:
        read_project(path.parent, has_sources=False)
    assert (key, code) in [(each.subject, each.code) for _, each in error.value.entries]
    assert ("update-build" in str(error.value)) == (edition == 3)


@pytest.mark.parametrize(
    ("case", "old", "new", "code", "fact"),
    [
        (EDITION_1, '"metal"', '"metl"', "config", "'metal'"),
        (EDITION_1, "kernel.apple", 'kernel."for both_rocm"', "cannot-update", "_rocm"),
        (EDITION_1, '"my_op"', '"My_op"', "config", ":3: general.name: .*'My_op'"),
        (EDITION_2, "false", '"no"', "config", ":3: general.universal: "),
        (EDITION_2, 'src = ["a.cu"]', 'srcs = ["a.cu"]', "config", ":24: kernel.nvidia.srcs: "),
        (EDITION_2, "[general.hub]", "[general.cuda]", "cannot-update", "one edition"),
        (EDITION_3, "[kernel]", "[kernel", "config-syntax", "line 5"),
        (EDITION_5, "edition = 5", "edition = 7", "config", "general.edition"),
        (EDITION_5, "edition = 5", "edition = 6", "config", "kernel.one: .*language"),
    ],
    ids=lambda value: "" if "\n" in value else value,
)
def test_an_invalid_file_is_left_as_it_is(path, case, old, new, code, fact):
    text = side(case, "-").replace(old, new)
    path.write_text(text)
    with pytest.raises(KilnError, match=fact) as error:
        update_build(path.parent, "MIT")
    assert error.value.diagnostic.code == code
    assert [each.read_text() for each in path.parent.iterdir()] == [text]


@pytest.mark.parametrize("case", [EDITION_1, UNIVERSAL_1, EDITION_2], ids=["1", "universal", "2"])
def test_a_value_of_any_type_gives_a_valid_file_or_a_message(path, case):
    text = side(case, "-")
    for entry in re.finditer(r"(?m)= (\[[^]]*\]|\S+)", text):
        for value in ("1.5", "[{}]", "{}"):
            path.write_text(damaged := f"{text[: entry.start(1)]}{value}{text[entry.end() :]}")
            try:
                update_build(path.parent, "MIT")
            except KilnError:
                assert path.read_text() == damaged
            else:
                Build.open(path.parent)


def test_the_command_asks_for_a_missing_licence_and_keeps_it_as_text(path):
    path.write_text(side(EDITION_3, "-"))
    output = kiln("update-build", cwd=path.parent, status=1)
    assert error_code(output) == "cannot-update"
    assert "--license" in error_line(output)
    assert path.read_text() == side(EDITION_3, "-")
    name = 'A "b"\n[c] \\ é'
    assert "from edition 3 to 6" in kiln("update-build", path.parent, "--license", name)
    assert "--license has no effect" in kiln("update-build", path.parent, "--license=MIT")
    assert read_project(path.parent).license == name


def test_a_link_is_not_written_through(path):
    (path.parent / "shared.toml").write_text(PLAIN_4)
    path.symlink_to("shared.toml")
    with pytest.raises(KilnError, match=r"shared\.toml") as error:
        update_build(path.parent)
    assert error.value.diagnostic.code == "cannot-update"
    assert path.read_text() == PLAIN_4
