"""What Nix, and Kiln's commands around it, make of a kernel in a bad state. Nothing is built."""

import pytest

from helpers import error_code, error_line, git
from nix_sources import source_builds
from nix_store import CPU_ROW, CUDA_ROW, KILN, nix_error_code, with_flake
from vendored import vendor

pytestmark = pytest.mark.nix

EVALUATE = ("nix", "eval", ".#packages.x86_64-linux.default.drvPath")


def nixs_error(store, kernel, code):
    output = store.run(*EVALUATE, cwd=kernel.root, status=1)
    # Nix puts three steps of its own trace before any error.
    assert output.count(" at /") <= 3, output
    assert nix_error_code(output) == code
    return output.splitlines()[-1]


def test_a_mistake_in_build_toml_is_named_in_the_last_line(bare_store, checkout, tiny):
    with_flake(tiny, checkout)
    original = (tiny.root / "build.toml").read_text()
    for old, new, cause in [
        ('name = "tiny"', 'name = "my op"', "general.name must"),
        ("[general]", "[generl]", "general.name is missing; general.backends is missing"),
        ('["cpu", "cuda"]', '"cpu"', "general.backends must"),
        ("[torch]", "[torch]\nminver = 2.10", "torch.minver must"),
        ("[torch]", '[torch]\nmaxver = "2."', "torch.maxver must"),
        ("[torch]", "[torch]\nstable-abi = { cpu = 2.9 }", "torch.stable-abi.cpu must"),
        ("cuda-flags = []", "cuda-minver = 12.8", "kernel.cuda.cuda-minver must"),
        ('["src/answer.cpp"]', '"src/answer.cpp"', "kernel.cpu.src must"),
        ("[kernel.cpu]", "[[kernel.cpu]]", "kernel.cpu must"),
        ("[torch]", "[pytorch]", "framework"),
        ("answer.cpp", "answr.cpp", "src/answr.cpp"),
    ]:
        tiny.write("build.toml", original.replace(old, new))
        line = nixs_error(bare_store, tiny, "missing-source" if "answr" in new else "config")
        assert cause in line
        assert "`kiln check`" in line
    # The command that the message names must still be at hand.
    tiny.write("build.toml", original.replace('["cpu", "cuda"]', "1"))
    for app in ("default", "fetch"):
        bare_store.evaluate(f".#apps.x86_64-linux.{app}.program", tiny.root)
    assert ":7: general.backends" in error_line(bare_store.run(*KILN, "build", tiny.root, status=1))


def test_a_file_that_is_not_in_git_is_named_with_its_fix(bare_store, checkout, tiny):
    with_flake(tiny, checkout)
    (tiny.root / "src/answer.cpp").rename(tiny.root / "src/new one.cpp")
    tiny.edit("build.toml", "answer.cpp", "new one.cpp")
    line = nixs_error(bare_store, tiny, "missing-source")
    assert "src/new one.cpp" in line
    assert "`git add`" in line

    def fix(command):
        output = bare_store.run(*KILN, command, tiny.root, status=1)
        assert error_code(output) == "untracked-files"
        return error_line(output)

    assert "`git add 'src/new one.cpp'`" in fix("build")
    tiny.write(".gitignore", "new*")
    assert "`git add --force 'src/new one.cpp'`" in fix("build")
    git(tiny.root, "rm", "--cached", "flake.nix")
    assert "`git add flake.nix`" in fix("list-variants")


def test_kiln_needs_neither_a_commit_nor_flakes_enabled(bare_store, checkout, tiny):
    with_flake(tiny, checkout)
    config = bare_store.variables["NIX_CONFIG"].replace("nix-command flakes", "")
    assert "experimental" in bare_store.run(*EVALUATE, cwd=tiny.root, NIX_CONFIG=config, status=1)
    (tiny.root / ".git").rename(tiny.root.parent / "old.git")
    git(tiny.root, "init")
    git(tiny.root, "add", ".")
    assert CPU_ROW in bare_store.run(*KILN, "list-variants", tiny.root, NIX_CONFIG=config)
    assert ".drv" in bare_store.run(*EVALUATE, cwd=tiny.root)


def test_a_source_sees_a_whole_vendored_library_whatever_its_name(bare_store, checkout, tiny):
    headers = vendor(tiny)
    tiny.write("src/c++ (2)/[é]/more.cc", "")
    tiny.edit("build.toml", '"src/answer.cpp"', '"src/*.cpp", "*/c++ (?)/**/*.cc"')
    tiny.edit("build.toml", "[kernel.cpu]", '[kernel."a ${b} é\'"]')
    text = (tiny.root / "build.toml").read_text()
    (tiny.root / "build.toml").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    with_flake(tiny, checkout)
    builds = source_builds(bare_store, tiny.root)
    assert builds[CPU_ROW, "src/answer.cpp"].files() > set(headers)
    assert builds[CPU_ROW, "src/c++ (2)/[é]/more.cc"].files() == {"src/c++ (2)/[é]/more.cc"}


REFERENCE_FLAKE = """{
  inputs.self.submodules = true;
  inputs.builder.url = "github:huggingface/kernels";
  outputs = { self, builder }: builder.lib.genKernelFlakeOutputs {
    inherit self;
    path = ./.;
    torchVersions = builtins.filter (entry: entry ? cpu);
  };
}"""


def test_kiln_stands_in_for_the_builder_that_a_flake_names(bare_store, tiny):
    tiny.write("flake.nix", REFERENCE_FLAKE)
    tiny.write("flake.lock", "not read")
    assert bare_store.run(*KILN, "list-variants", tiny.root).split() == [CPU_ROW]
    assert (tiny.root / "flake.lock").read_text() == "not read"
    tiny.edit("flake.nix", "{ self, builder }", "{ self, builder, nixpkgs }")
    output = bare_store.run(*KILN, "list-variants", tiny.root)
    assert "warning: [flake-setting]" in output
    assert CUDA_ROW in output


@pytest.mark.parametrize(
    ("language", "left"),
    [("rust-cpu", CUDA_ROW), ("rust-cuda-oxide", CPU_ROW), ("rust-cutile", CPU_ROW)],
)
def test_a_rust_section_rules_out_its_own_backend(bare_store, checkout, tiny, language, left):
    tiny.edit("build.toml", "[torch]", f'[kernel.rust]\nlanguage = "{language}"\n[torch]')
    assert bare_store.evaluate(".#variants", with_flake(tiny, checkout).root) == [left]


def test_other_backends_give_no_variant_and_block_none(bare_store, checkout, tiny):
    tiny.edit("build.toml", '["cpu", "cuda"]', '["rocm", "cpu", "metal"]')
    rocm = '[kernel.rocm]\nlanguage = "cpp-rocm"\ndepends = ["sycl_tla"]\nsrc = ["absent.hip"]\n'
    tiny.edit("build.toml", "[torch]", f"{rocm}[torch]")
    with_flake(tiny, checkout)
    assert bare_store.evaluate(".#variants", tiny.root) == [CPU_ROW]
    assert ".drv" in bare_store.run(*EVALUATE, cwd=tiny.root)
    tiny.edit("build.toml", '"cpu", "metal"', '"metal"')
    nixs_error(bare_store, tiny, "unsupported-backend")
