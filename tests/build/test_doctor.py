"""`kiln doctor`, and the same checks before a build, with real toolkits of two CUDA majors."""

import json
import shutil
import sys
import sysconfig

import pytest

from helpers import (
    CUDA_WHEELS,
    REPO,
    compiled,
    error_code,
    error_line,
    kiln,
    run,
    script,
    warning_codes,
)
from nix_store import with_flake
from toolkits import fake_driver, linked_toolkit, rewrite, torch_for

pytestmark = pytest.mark.compile

TOOLS = f"{sysconfig.get_path('scripts')}:/usr/bin:/bin"


def doctor(kernel, status=0, **variables):
    command = [kernel.python, "-m", "kernel_kiln", "doctor", "--json"]
    return json.loads(kernel.run(*command, status=status, **variables))


def found(report):
    return [f"{finding['severity']} {finding['check']}" for finding in report["findings"]]


def refusal(kernel, code):
    """What a build says when it stops with this code, before CMake has run."""
    output = kernel.build(status=1)
    assert "configuring" not in output
    assert error_code(output) == code
    return error_line(output)


def build_after(kernel, command, **variables):
    """Paste the doctor's command into a shell, and build there."""
    build = f"{kernel.python} setup.py build_kernel"
    return kernel.run("sh", "-c", f"{command} && {build}", **variables)


def test_a_machine_with_no_problem(tiny_cuda, tmp_path, cuda_12):
    before = sorted(tiny_cuda.root.rglob("*"))
    tiny_cuda.variables |= {
        "LD_LIBRARY_PATH": fake_driver(tmp_path / "driver"),
        "PATH": f"{cuda_12}/bin:{TOOLS}",
        "LOCAL_KERNELS": f"a/b={tmp_path}",
    }
    report = doctor(tiny_cuda)
    assert (report["format"], report["verdict"], report["findings"]) == (1, "ok", [])
    assert report["torch"]["cuda"] == "13.0"
    assert [list(nvcc.values()) for nvcc in report["nvcc"][:2]] == [
        ["13.0", f"{CUDA_WHEELS}/bin/nvcc", "CUDA_HOME", True],
        ["12.8", f"{cuda_12}/bin/nvcc", "PATH", False],
    ]
    assert report["toolkit_parts"] == dict.fromkeys(
        ["nvcc", "ptxas", "nvvm", "cudart", "crt"], "13.0"
    )
    assert report["compiler"]["version"] == f"gcc {run('g++', '-dumpfullversion').strip()}"
    assert report["driver"]["cuda"] == "13.0"
    assert report["gpus"] == [{"name": "Toy", "capability": "8.9"}]
    assert report["local_kernels"] == [{"repo_id": "a/b", "path": str(tmp_path)}]
    text = tiny_cuda.run(tiny_cuda.python, "-m", "kernel_kiln", "doctor")
    assert f"12.8 at {cuda_12}/bin/nvcc (from PATH)\n" in text
    assert text.endswith("verdict: all is well\n")
    assert sorted(tiny_cuda.root.rglob("*")) == before


def test_cuda_12_under_a_cuda_13_torch(tiny_cuda, cuda_12):
    tiny_cuda.variables |= {"CUDA_HOME": cuda_12, "PATH": TOOLS}
    (finding,) = doctor(tiny_cuda, 1)["findings"]
    assert (finding["check"], finding["code"]) == ("cuda-major", "cuda-major")
    torch_facts = [f"Torch 2.11.0+cu130 in {CUDA_WHEELS.parents[1]}", "CUDA 13.0"]
    for fact in (*torch_facts, f"{cuda_12}/bin/nvcc (from CUDA_HOME)", "CUDA 12.8"):
        assert fact in finding["cause"]
    assert f"{finding['cause']}; run `{finding['command']}`" in refusal(tiny_cuda, "cuda-major")
    build_after(tiny_cuda, finding["command"])
    assert tiny_cuda.answer() == "one"


def test_cuda_13_under_a_cuda_12_torch(tiny_cuda, tmp_path, cuda_12):
    tiny_cuda.variables["PYTHONPATH"] = torch_for("12.6", tmp_path / "site")
    line = refusal(tiny_cuda, "cuda-major")
    for fact in ("CUDA 12.6", f"{CUDA_WHEELS}/bin/nvcc (from CUDA_HOME)", "CUDA 13.0"):
        assert fact in line

    # Another minor, and no library headers, are no reason to stop.
    tiny_cuda.variables["CUDA_HOME"] = cuda_12
    assert found(doctor(tiny_cuda)) == ["warning cuda-minor", "warning missing-header"]
    output = tiny_cuda.build()
    assert "cuda-minor" in warning_codes(output)
    assert "CUDA 12.8" in output
    assert "missing-header" not in warning_codes(output)
    assert "src/answer.cu" in compiled(output)


def test_a_stable_abi_kernel_may_use_an_older_minor(tiny_cuda, tmp_path):
    tiny_cuda.variables["PYTHONPATH"] = torch_for("13.2", tmp_path / "site")
    assert found(doctor(tiny_cuda)) == ["warning cuda-minor"]
    tiny_cuda.edit("build.toml", "[torch]", '[torch]\nstable-abi = "2.10"')
    assert found(doctor(tiny_cuda)) == []


def test_a_cpu_torch_where_cuda_is_wanted(tiny, tmp_path):
    assert found(doctor(tiny)) == []
    assert found(doctor(tiny, LD_LIBRARY_PATH=fake_driver(tmp_path / "gpu"))) == [
        "warning cpu-torch"
    ]
    tiny.edit("build.toml", '["cpu", "cuda"]', '["cuda"]')
    (finding,) = doctor(tiny, 1)["findings"]
    assert finding["command"] == f"{sys.executable} -m pip install torch===2.13.0"
    assert f"{finding['cause']}; run `{finding['command']}`" in refusal(tiny, "cpu-torch")


def test_a_missing_header_names_its_package(tiny_cuda, tmp_path, cuda_12):
    tiny_cuda.variables |= {
        "PYTHONPATH": torch_for("12.8", tmp_path / "site"),
        "CUDA_HOME": cuda_12,
    }
    unsure = "#if 0\n#include <curand.h>\n#endif\n/*\n#include <curand.h>\n*/\n"
    tiny_cuda.write("src/answer.cu", unsure)
    assert found(doctor(tiny_cuda)) == ["warning missing-header"]
    tiny_cuda.write("src/answer.cu", f"{unsure}#include <curand_kernel.h>\n")
    (finding,) = doctor(tiny_cuda, 1)["findings"]
    assert finding["command"].endswith("pip install 'cuda-toolkit[curand]==12.8.*'")
    before, _, after = tiny_cuda.build(status=1).partition("configuring")
    assert warning_codes(before) == ["missing-header"]
    for fact in ("src/answer.cu", "curand_kernel.h", "cuRAND", finding["command"]):
        assert fact in before
    assert error_code(after) == "compile-failed"
    (hint,) = [line for line in after.splitlines() if line.startswith("kiln: hint: ")]
    assert "curand_kernel.h" in hint
    assert finding["command"] in hint

    tiny_cuda.write("include/curand_kernel.h", "")
    assert found(doctor(tiny_cuda)) == ["warning missing-header"]


def test_a_gcc_that_nvcc_refuses(tiny_cuda, tmp_path, cuda_12):
    newer = script(tmp_path / "new/g++", 'exec /usr/bin/g++ -U__GNUC__ -D__GNUC__=15 "$@"')
    older = script(tmp_path / "bin/g++-14", 'exec /usr/bin/g++ "$@"')
    tiny_cuda.variables |= {
        "PYTHONPATH": torch_for("12.8", tmp_path / "site"),
        "CUDA_HOME": cuda_12,
        "CUDAHOSTCXX": newer,
        "PATH": f"{older.parent}:{TOOLS}",
    }
    finding = doctor(tiny_cuda, 1)["findings"][0]
    assert f"{newer} (from CUDAHOSTCXX): gcc versions later than 14" in finding["cause"]
    assert finding["command"] == f"export CUDAHOSTCXX={older}"
    assert finding["cause"] in refusal(tiny_cuda, "host-compiler")
    assert "src/answer.cu" in compiled(build_after(tiny_cuda, finding["command"]))


@pytest.mark.extended
def test_an_unsupported_gcc_may_be_allowed(tiny_cuda, tmp_path):
    strict = linked_toolkit(tmp_path / "strict")
    rewrite(strict / "include/crt/host_config.h", "#if __GNUC__ > 15", "#if __GNUC__ > 1")
    tiny_cuda.variables["CUDA_HOME"] = strict
    allow = "-allow-unsupported-compiler"
    assert allow in refusal(tiny_cuda, "host-compiler")
    assert "src/answer.cu" in compiled(tiny_cuda.build(CUDAFLAGS=allow))
    assert found(doctor(tiny_cuda, NVCC_APPEND_FLAGS=allow)) == []
    tiny_cuda.edit("build.toml", "cuda-flags = []", f'cuda-flags = ["{allow}"]')
    assert found(doctor(tiny_cuda)) == []
    assert "src/answer.cu" in compiled(tiny_cuda.build())


def test_mixed_parts_stop_a_build_only_if_they_fail(tiny_cuda, tmp_path, cuda_12):
    mixed = linked_toolkit(tmp_path / "mixed")
    tiny_cuda.variables["CUDA_HOME"] = mixed
    rewrite(mixed / "include/cuda_runtime_api.h", "CUDART_VERSION  13000", "CUDART_VERSION  13020")
    output = tiny_cuda.build()
    assert "mixed-toolkit" in warning_codes(output)
    assert "(nvcc 13.0, ptxas 13.0, nvvm 13.0, cudart 13.2)" in output
    assert "src/answer.cu" in compiled(output)

    (mixed / "bin/ptxas").unlink()
    (mixed / "bin/ptxas").symlink_to(cuda_12 / "bin/ptxas")
    assert "(nvcc 13.0, ptxas 12.8, nvvm 13.0, cudart 13.2)" in refusal(tiny_cuda, "mixed-toolkit")
    assert found(doctor(tiny_cuda, 1)) == ["fault mixed-toolkit"]


def test_the_checks_start_no_program_when_nothing_changed(tiny_cuda, tmp_path):
    log = tmp_path / "log"
    script(tmp_path / "bin/nvcc", f'echo "$@" >> {log}\nexec {CUDA_WHEELS}/bin/nvcc "$@"')
    tiny_cuda.build(CUDA_HOME=tmp_path)
    assert "trial.cu" in log.read_text()
    log.unlink()
    tiny_cuda.build(CUDA_HOME=tmp_path)
    assert not log.exists()


def test_an_old_driver_is_an_error_that_stops_no_build(tiny_cuda, tmp_path):
    driver = fake_driver(tmp_path / "driver", cuda=12040)
    tiny_cuda.variables |= {"LD_LIBRARY_PATH": driver, "TORCH_CUDA_ARCH_LIST": None}
    (finding,) = doctor(tiny_cuda, 1)["findings"]
    assert finding["code"] == "driver"
    assert "CUDA 12.4" in finding["cause"]
    assert "580" in finding["advice"]
    for _ in ("asked", "remembered"):
        assert f"warning: [driver] {finding['cause']}" in tiny_cuda.build()


@pytest.mark.parametrize(
    ("driver", "checks"),
    [
        ({"cuda": 12040}, ["warning driver-ptx"]),
        ({"cuda": 12080, "status": 803}, ["warning driver"]),
        ({"cuda": 12080, "status": 100}, []),
        ({"cuda": 12080, "capability": (3, 5)}, ["warning gpu"]),
    ],
)
def test_warnings_about_the_driver(tiny_cuda, tmp_path, cuda_12, driver, checks):
    report = doctor(
        tiny_cuda,
        PYTHONPATH=torch_for("12.8", tmp_path / "site"),
        CUDA_HOME=cuda_12,
        LD_LIBRARY_PATH=fake_driver(tmp_path / "driver", **driver),
    )
    assert found(report) == ["warning missing-header", *checks]


def bare_python(folder, *paths):
    """An environment that has Kiln and `paths`, and sees no toolkit of the system's."""
    run(sys.executable, "-m", "venv", "--without-pip", folder)
    hide = "import kernel_kiln.backends.cuda.search as n; n.SYSTEM = n.SYSTEM / 'nothing'"
    (site,) = folder.glob("lib/*/site-packages")
    (site / "kiln.pth").write_text("\n".join(map(str, [REPO / "builder", *paths, hide])))
    return folder / "bin/python"


@pytest.mark.extended
def test_one_pip_command_gives_a_working_nvcc(tiny_cuda, tmp_path):
    site = torch_for("13.0", tmp_path / "site")
    for name in ("pip", "setuptools", "_distutils_hack"):
        (site / name).symlink_to(f"{sysconfig.get_path('purelib')}/{name}")
    tiny_cuda.python = bare_python(tmp_path / "venv", site)
    tiny_cuda.variables |= {"CUDA_HOME": None, "PATH": TOOLS}
    assert found(doctor(tiny_cuda, TORCH_CUDA_ARCH_LIST=None)) == ["warning no-nvcc"]
    (finding,) = doctor(tiny_cuda, 1)["findings"]
    assert finding["command"] in refusal(tiny_cuda, "no-nvcc")
    build_after(tiny_cuda, finding["command"])
    assert (tiny_cuda.metadata()["backend"]["archs"], tiny_cuda.answer()) == (["9.0"], "one")

    # nvcc's own wheel pins none of its parts.
    run(tiny_cuda.python, "-m", "pip", "install", "nvidia-nvvm==13.2.*")
    assert "nvcc 13.0, ptxas 13.0, nvvm 13.2" in refusal(tiny_cuda, "mixed-toolkit")
    build_after(tiny_cuda, doctor(tiny_cuda, 1)["findings"][0]["command"])
    shutil.rmtree(tmp_path / "venv")


def test_a_machine_with_nothing(tiny, noarch, tmp_path):
    tiny.python = noarch.python = bare_python(tmp_path / "venv")
    lacking = ["torch", "compiler", "build-tools", "build-tools"]
    report = doctor(tiny, 1, PATH=tmp_path)
    assert found(report) == [f"fault {check}" for check in lacking]
    assert (report["torch"], report["compiler"], report["nvcc"]) == (None, None, [])
    assert found(doctor(noarch, PATH=tmp_path)) == [f"warning {check}" for check in lacking]


def test_every_bad_setting_is_in_one_report(tiny_cuda, tmp_path):
    tiny_cuda.write("build.toml", "[general")
    broken = script(tmp_path / "bin/nvcc", "exit 3")
    script(tmp_path / "bin/nix", "exit 3")
    report = doctor(
        tiny_cuda,
        1,
        MAX_JOBS="many",
        DEBUG="perhaps",
        CUDA_HOME=tmp_path,
        PATH=f"{broken.parent}:{TOOLS}",
        LOCAL_KERNELS=f"a/b={tmp_path}/gone:",
    )
    assert [(each["severity"], each["check"], each["code"]) for each in report["findings"]] == [
        ("fault", "settings", "bad-setting"),
        ("fault", "settings", "bad-setting"),
        ("fault", "project", "config-syntax"),
        ("fault", "nvcc", "tool-failed"),
        ("fault", "local-kernels", "local-kernels"),
        ("warning", "nix", "nix"),
        ("warning", "local-kernels", "local-kernels"),
    ]
    assert report["nvcc"][0]["version"] is None
    assert report["findings"][4]["command"] == f"export LOCAL_KERNELS=a/b={tmp_path}/gone"


def test_what_the_kernel_asks_of_the_toolchain(tiny, tmp_path):
    tiny.edit("build.toml", "[torch]", '[torch]\nmaxver = "2.9"')
    output = kiln("doctor", tiny.root, status=1)
    assert "error: [version-bounds] " in output
    assert "Torch 2.9 or earlier" in output
    assert "all is well" in kiln("doctor", tmp_path)
    assert f"error: [usage] {tmp_path / 'gone'} " in kiln("doctor", tmp_path / "gone", status=1)


@pytest.mark.nix
def test_how_nix_is_set_up(bare_store, checkout, tiny):
    tiny.variables = bare_store.variables
    report = doctor(with_flake(tiny, checkout))
    setup = {key: report["nix"][key] for key in ("daemon", "sandbox", "flakes", "trusted")}
    assert setup == {"daemon": False, "sandbox": True, "flakes": True, "trusted": True}
    assert [finding["command"] for finding in report["findings"]] == ["kiln lock"]
    assert not (bare_store.folder / "state").exists()

    report = doctor(tiny, NIX_CONFIG="sandbox = false", NIX_REMOTE="daemon")
    assert (report["nix"]["daemon"], report["nix"]["flakes"]) == (True, False)
    finding = report["findings"][0]
    assert (finding["code"], finding["command"]) == ("nix", "sudo systemctl start nix-daemon")
