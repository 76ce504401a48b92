"""What Nix, and Kiln's commands around it, make of a kernel in a bad state. Nothing is built."""

import json
from pathlib import Path

import pytest

from helpers import error_line, git
from nix_store import CPU_ROW, CUDA_ROW, KILN, with_flake
from vendored import vendor

pytestmark = pytest.mark.nix

EVALUATE = ("nix", "eval", ".#packages.x86_64-linux.default.drvPath")


def nixs_error(store, kernel):
    output = store.run(*EVALUATE, cwd=kernel.root, status=1)
    # Nix puts three steps of its own trace before any error.
    assert output.count(" at /") <= 3, output
    line = output.splitlines()[-1].strip()
    assert line.startswith("error: kiln: "), output
    return line


def test_a_mistake_in_build_toml_is_named_in_the_last_line(bare_store, checkout, tiny):
    with_flake(tiny, checkout)
    original = (tiny.root / "build.toml").read_text()
    for old, new, cause in [
        ('name = "tiny"', 'name = "my op"', "general.name must be 2 to 96 lower-case"),
        ("[general]", "[generl]", "general.name is missing; general.backends is missing"),
        ('["cpu", "cuda"]', '"cpu"', "general.backends must be an array"),
        ("[torch]", "[torch]\nminver = 2.10", "torch.minver must be a version in quotes"),
        ("[torch]", '[torch]\nmaxver = "2."', "torch.maxver must be a version"),
        ("[torch]", "[torch]\nstable-abi = { cpu = 2.9 }", "torch.stable-abi.cpu must be"),
        ("cuda-flags = []", "cuda-minver = 12.8", "kernel.cuda.cuda-minver must be a version"),
        ('["src/answer.cpp"]', '"src/answer.cpp"', "kernel.cpu.src must be an array of strings"),
        ("[kernel.cpu]", "[[kernel.cpu]]", "kernel.cpu must be a table"),
        ("[torch]", "[pytorch]", "a framework table"),
        ("answer.cpp", "answr.cpp", "lists src/answr.cpp, which Nix does not see"),
    ]:
        tiny.write("build.toml", original.replace(old, new))
        line = nixs_error(bare_store, tiny)
        assert cause in line
        assert "`kiln check`" in line
    # The command that the message names must still be at hand.
    tiny.write("build.toml", original.replace('["cpu", "cuda"]', "1"))
    for app in ("default", "fetch"):
        bare_store.evaluate(f".#apps.x86_64-linux.{app}.program", tiny.root)
    assert ":7: general.backends" in error_line(bare_store.run(*KILN, "build", tiny.root, status=1))


def test_a_file_that_is_not_in_git_is_named_with_its_mend(bare_store, checkout, tiny):
    with_flake(tiny, checkout)
    (tiny.root / "src/answer.cpp").rename(tiny.root / "src/new one.cpp")
    tiny.edit("build.toml", "answer.cpp", "new one.cpp")
    assert "src/new one.cpp, which Nix does not see; run `git add`" in nixs_error(bare_store, tiny)

    def mend(command):
        return error_line(bare_store.run(*KILN, command, tiny.root, status=1))

    assert "`git add 'src/new one.cpp'`" in mend("build")
    tiny.write(".gitignore", "new*")
    assert "`git add --force 'src/new one.cpp'`" in mend("build")
    git(tiny.root, "rm", "--cached", "flake.nix")
    assert "`git add flake.nix`" in mend("list-variants")


def test_kiln_needs_neither_a_commit_nor_flakes_enabled(bare_store, checkout, tiny):
    with_flake(tiny, checkout)
    config = bare_store.variables["NIX_CONFIG"].replace("nix-command flakes", "")
    assert "experimental" in bare_store.run(*EVALUATE, cwd=tiny.root, NIX_CONFIG=config, status=1)
    (tiny.root / ".git").rename(tiny.root.parent / "old.git")
    git(tiny.root, "init")
    git(tiny.root, "add", ".")
    assert CPU_ROW in bare_store.run(*KILN, "list-variants", tiny.root, NIX_CONFIG=config)
    assert ".drv" in bare_store.run(*EVALUATE, cwd=tiny.root)


def test_a_section_sees_a_whole_vendored_library_whatever_its_name(bare_store, checkout, tiny):
    headers = vendor(tiny)
    tiny.write("src/c++ (2)/[é]/more.cc", "")
    tiny.edit("build.toml", '"src/answer.cpp"', '"src/*.cpp", "*/c++ (?)/**/*.cc"')
    tiny.edit("build.toml", "[kernel.cpu]", '[kernel."a ${b} é\'"]')
    text = (tiny.root / "build.toml").read_text()
    (tiny.root / "build.toml").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    with_flake(tiny, checkout)
    shown = bare_store.run("nix", "derivation", "show", "-r", ".#default", cwd=tiny.root)
    derivations = json.loads(shown[shown.index("{") :])
    (section,) = [v for k, v in derivations.items() if f"{CPU_ROW}-section-kernel.a" in k]
    (source,) = [path for path in section["inputSrcs"] if path.endswith("section-source")]
    assert all(Path(source, name).is_file() for name in headers)
    assert {path.name for path in Path(source).rglob("*.c*")} == {"answer.cpp", "more.cc"}


REFERENCE_FLAKE = """{
  inputs.self.submodules = true;
  inputs.builder.url = "github:huggingface/kernels";
  outputs = { self, builder }: builder.lib.genKernelFlakeOutputs {
    inherit self;
    path = ./.;
    torchVersions = builtins.filter (row: row ? cpu);
  };
}"""


def test_kiln_stands_in_for_the_builder_that_a_flake_names(bare_store, tiny):
    tiny.write("flake.nix", REFERENCE_FLAKE)
    tiny.write("flake.lock", "not read")
    assert bare_store.run(*KILN, "list-variants", tiny.root).split() == [CPU_ROW]
    assert (tiny.root / "flake.lock").read_text() == "not read"
    tiny.edit("flake.nix", "{ self, builder }", "{ self, builder, nixpkgs }")
    output = bare_store.run(*KILN, "list-variants", tiny.root)
    assert "its settings are not used" in output
    assert CUDA_ROW in output


def test_other_backends_give_no_variant_and_block_none(bare_store, checkout, tiny):
    tiny.edit("build.toml", '["cpu", "cuda"]', '["rocm", "cpu", "metal"]')
    rocm = '[kernel.rocm]\nlanguage = "cpp-rocm"\ndepends = ["sycl_tla"]\nsrc = ["absent.hip"]\n'
    tiny.edit("build.toml", "[torch]", f"{rocm}[torch]")
    with_flake(tiny, checkout)
    assert bare_store.evaluate(".#variants", tiny.root) == [CPU_ROW]
    assert ".drv" in bare_store.run(*EVALUATE, cwd=tiny.root)
    tiny.edit("build.toml", '"cpu", "metal"', '"metal"')
    assert "build.toml has no such backend" in nixs_error(bare_store, tiny)
