"""The real `kiln upload`, client and loader, against a stand-in for the Hub."""

import base64
import hashlib
import json
import shutil
import signal
import sys
from pathlib import Path

import pytest

from helpers import OLD_LIBRARIES, REPO, Kernel, error_code, error_line, git, warning_codes
from hub_stand_in import TOKEN, Hangup, Hub, Refusal
from kernel_kiln.hub.changes import File, Part, plan_commits
from kernel_kiln.variant.names import shadows

ID = "kiln-examples/soft-cap"
PACKAGE = "torch-ext/soft_cap"
CPU, CUDA = "build/torch-cpu", "build/torch-cuda"
TOO_OLD = "__version__='0.36.2', constants=None, utils=None"
AT_ONCE = {"Retry-After": "0"}
UPLOAD = (sys.executable, "-m", "kernel_kiln", "upload")


@pytest.fixture
def hub():
    with Hub() as hub:
        yield hub


@pytest.fixture(scope="module")
def no_torch(tmp_path_factory):
    """A PYTHONPATH that hides Torch. The audits then skip their load, which takes seconds."""
    folder = tmp_path_factory.mktemp("no-torch")
    (folder / "sitecustomize.py").write_text("import sys\nsys.modules['torch'] = None\n")
    return folder


@pytest.fixture(scope="module")
def built(tmp_path_factory, no_torch):
    root = tmp_path_factory.mktemp("built") / "kernel"
    kernel = Kernel.copy(REPO / "kernels-example/soft-cap", root, PYTHONPATH=no_torch)
    kernel.write("CARD.md", "# {{ repo_id }} v{{ version }}\n")
    kernel.write(f"{PACKAGE}/table.bin", "\0first")
    kernel.build("--release")
    return kernel.root


@pytest.fixture
def kernel(built, hub, no_torch, tmp_path):
    """Two release variants, each with a file that takes the LFS route."""
    root = shutil.copytree(built, tmp_path / "kernel")
    return Kernel(root, PYTHONPATH=no_torch, **hub.variables(tmp_path / "hf"))


def upload(kernel, *options, **variables):
    output = kernel.run(*UPLOAD, *options, **variables)
    assert TOKEN not in output
    return output


def outcome(kernel, *options, **variables):
    upload(kernel, "--output-json", "out/come.json", *options, **variables)
    return json.loads((kernel.root / "out/come.json").read_text())


def refusal(kernel, code, *options, **variables):
    """Return the error's line."""
    output = upload(kernel, *options, status=1, **variables)
    assert error_code(output) == code
    return error_line(output)


def under(folder, files):
    return {path: data for path, data in files.items() if path.startswith(f"{folder}/")}


def local(kernel, folder="build"):
    paths = [path for path in (kernel.root / folder).rglob("*") if path.is_file()]
    return {path.relative_to(kernel.root).as_posix(): path.read_bytes() for path in paths}


def enlarge(kernel):
    """Make the variants too large to share a commit."""
    for number in range(510):
        kernel.write(f"{PACKAGE}/configs/{number}.json", str(number))
    # Too large to be held in memory, so the client reads it from the disk.
    (kernel.root / PACKAGE / "table.bin").write_bytes(bytes(11 << 20))
    kernel.build("--release")


def edit_metadata(kernel, variant, **changes):
    path = kernel.root / variant / "metadata.json"
    metadata = json.loads(path.read_text()) | changes
    path.write_text(json.dumps({k: value for k, value in metadata.items() if value is not None}))


def assert_always_whole(repo):
    """In every commit, each variant has exactly the files of its own digest."""
    for files in repo.commits.values():
        for variant in (CPU, CUDA):
            if found := under(variant, files):
                digest = json.loads(found.pop(f"{variant}/metadata.json"))["digest"]["files"]
                assert {
                    f"{variant}/{path}": base64.b64decode(value) for path, value in digest.items()
                } == {path: hashlib.sha256(data).digest() for path, data in found.items()}


def raising(error):
    def action():
        raise error

    return action


def test_get_kernel_loads_a_zipped_upload(kernel, hub):
    kernel.edit("build.toml", "edition = 6", 'edition = 6\nbuild-layout = "zip"')
    kernel.write("CARD.md", "{{ functions[0] }}")
    kernel.build("--release", "--no-audit")
    upload(kernel)
    assert hub.files(ID, "main")["README.md"] == b"soft_cap"
    code = f"import kernels; print(kernels.get_kernel({ID!r}, version=1, trust_remote_code=True))"
    module = kernel.run(sys.executable, "-c", code, PYTHONPATH=None)
    assert f"/{kernel.metadata('torch-cpu')['id']}.zip/__init__.py" in module


def test_get_kernel_loads_an_upload(kernel, hub):
    del kernel.variables["PYTHONPATH"]
    expected = local(kernel)
    kernel.write(f"{CPU}/__pycache__/_ops.cpython-311.pyc", "stale")
    url = f"{hub.url}/kernels/{ID}/tree/v1"
    assert outcome(kernel) == {
        "status": "uploaded",
        "repo_id": ID,
        "branch": "v1",
        "url": url,
        "pull_requests": [],
    }
    assert under("build", hub.files(ID, "v1")) == expected
    assert list(hub.storage.values()) == [b"\0first"]
    assert hub.files(ID, "main")["README.md"] == f"# {ID} v1\n".encode()
    assert not under("build", hub.files(ID, "main"))
    code = (
        "import kernels, torch\n"
        f"kernel = kernels.get_kernel({ID!r}, version=1, trust_remote_code=True)\n"
        "print(kernel.__name__, kernel.soft_cap(torch.tensor(1e9), 2).item(), kernel.__file__)"
    )
    name, value, file = kernel.run(sys.executable, "-c", code).split()[-3:]
    assert (name, value) == (kernel.metadata("torch-cpu")["id"], "2.0")
    assert Path(file).is_relative_to(kernel.variables["HF_HOME"])


@pytest.mark.parametrize("object_format", ["sha1", "sha256"])
def test_the_same_content_is_not_sent_again(kernel, hub, object_format):
    hub.add_repo(ID, object_format=object_format)
    assert upload(kernel).splitlines()[-1] == f"{hub.url}/kernels/{ID}/tree/v1"
    hub.log.clear()
    assert outcome(kernel)["status"] == "no_changes"
    assert set(hub.log) == {"refs", "tree"}


OLD = dict.fromkeys(
    [
        f"{CPU}/gone.py",
        "build/torch-cpu2/__init__.py",
        "build/notes.txt",
        "benchmarks/benchmark_gone.py",
        "benchmarks/benchmark_data/shapes.py",
        "benchmarks/plot.py",
        "LICENSE",
    ],
    b"old",
)


@pytest.mark.parametrize("branch", ["v1", "main"])
def test_a_used_branch_loses_only_stale_files_of_what_is_sent(kernel, hub, branch):
    hub.add_repo(ID).put(branch, dict(OLD))
    kernel.write("benchmarks/benchmark.py", "new")
    kernel.write("benchmarks/scratch.py", "private")
    upload(kernel, "--branch", branch)
    files = hub.files(ID, branch)
    assert OLD.keys() - files.keys() == {f"{CPU}/gone.py", "benchmarks/benchmark_gone.py"}
    assert files.keys() - OLD.keys() - {"README.md"} == {*local(kernel), "benchmarks/benchmark.py"}


@pytest.mark.parametrize("has_benchmarks", [False, True])
def test_a_new_branch_drops_what_it_inherits_from_main(kernel, hub, has_benchmarks):
    hub.add_repo(ID, OLD)
    shutil.rmtree(kernel.root / "benchmarks")
    if has_benchmarks:
        kernel.write("benchmarks/benchmark.py", "new")
    upload(kernel)
    files = hub.files(ID, "v1")
    assert under("build", files) == local(kernel)
    benchmarks = local(kernel, "benchmarks") if has_benchmarks else under("benchmarks", OLD)
    assert under("benchmarks", files) == benchmarks
    assert "LICENSE" in files
    assert OLD.items() <= hub.files(ID, "main").items()


def test_an_old_variant_that_would_hide_the_new_one_must_go(kernel, hub):
    upload(kernel)
    old = {"build/torch-stable-abi210-cpu-x86_64-linux/metadata.json": b"{}"}
    hub.repos["kernel", ID].put("v1", hub.files(ID, "v1") | old)
    for options in ((), ("--dry-run",)):
        assert "torch-stable-abi210-cpu" in refusal(kernel, "shadowing-variant", *options)
    upload(kernel, "--prune")
    assert under("build", hub.files(ID, "v1")) == local(kernel)


@pytest.mark.parametrize(
    ("other", "ours", "hides"),
    [
        ("torch-stable-abi210-cu130", "torch216-cxx11-cu132", True),
        ("torch-stable-abi210-cpu", "torch29-cxx11-cpu", False),
        ("torch-stable-abi212-cpu", "torch-stable-abi210-cpu", True),
        ("torch-stable-abi210-cu132", "torch-stable-abi210-cu130", True),
        ("torch-stable-abi210-cu130", "torch-stable-abi210-cu128", False),
        ("torch216-cxx11-cpu", "torch215-cxx11-cpu", False),
        ("torch216-cxx11-cpu", "torch-stable-abi210-cpu", False),
    ],
)
def test_which_names_hide_which(other, ours, hides):
    assert shadows(f"{other}-x86_64-linux", f"{ours}-x86_64-linux") == hides


def test_a_gitignore_on_the_hub_drops_no_file(kernel, hub):
    hub.add_repo(ID, {".gitignore": b"*.bin\n"})
    upload(kernel)
    assert under("build", hub.files(ID, "v1")) == local(kernel)


def test_a_dry_run_lists_the_changes_and_makes_none(kernel, hub):
    output = upload(kernel, "--dry-run", "--private", HF_TOKEN=None)
    assert f"would create the private repository {ID}\nwould create the branch v1\n" in output
    assert f"would add v1:{CUDA}/table.bin\n" in output
    assert not hub.repos
    hub.add_repo(ID, {**local(kernel), f"{CPU}/_ops.py": b"", "build/old/a.py": b""})
    output = upload(kernel, "--dry-run", "--output-json", "out.json")
    assert [line for line in output.splitlines() if line.startswith("would")] == [
        "would create the branch v1",
        "would delete v1:build/old/",
        f"would replace v1:{CPU}/_ops.py",
        "would add main:README.md",
    ]
    assert json.loads((kernel.root / "out.json").read_text())["status"] == "dry_run"
    assert set(hub.log) == {"refs", "tree"}


def test_each_branch_gets_one_pull_request(kernel, hub):
    repo = hub.add_repo(ID)
    repo.put("v1", {f"{CPU}/gone.py": b""})
    before = dict(repo.branches)
    enlarge(kernel)
    result = outcome(kernel, "--create-pr")
    assert result["status"] == "pull_request_created"
    assert result["pull_requests"] == [
        {"branch": "v1", "url": f"{hub.url}/kernels/{ID}/discussions/1"},
        {"branch": "main", "url": f"{hub.url}/kernels/{ID}/discussions/2"},
    ]
    assert hub.log.count("commit") == 3
    assert repo.branches == before
    assert repo.bases == {"refs/pr/1": "v1", "refs/pr/2": "main"}
    assert repo.files("refs/pr/1") == local(kernel)
    assert "README.md" in repo.files("refs/pr/2")


def test_build_toml_names_the_branch_and_options_name_the_repository(kernel, hub):
    kernel.edit("build.toml", "[general.hub]", '[general.hub]\nbranch = "try/it"')
    output = upload(kernel, "--repo-id", "me/mine", "--repo-type", "model", "--private", "-q")
    assert warning_codes(output) == ["usage"]
    assert "committed" not in output
    assert list(hub.repos) == [("model", "me/mine")]
    repo = hub.repos["model", "me/mine"]
    assert repo.private
    assert under("build", repo.files("try/it")) == local(kernel)
    assert repo.files("main")["README.md"] == b"# me/mine v1\n"


def test_another_builders_bundle_needs_no_project(kernel, hub, tmp_path):
    for variant in (CPU, CUDA):
        edit_metadata(kernel, variant, kiln=None, version=4)
    kernel.write("build/CARD.md", "{{ as it is }}")
    kernel.write("build/benchmarks/benchmark.py", "")
    bundle = tmp_path / "bundle"
    bundle.mkdir()
    (bundle / "result").symlink_to(kernel.root / "build")
    assert "--repo-id" in refusal(kernel, "usage", bundle)
    upload(kernel, bundle, "--repo-id", "me/mine")
    assert {f"{CPU}/_ops.py", "benchmarks/benchmark.py"} <= hub.files("me/mine", "v4").keys()
    assert hub.files("me/mine", "main")["README.md"] == b"{{ as it is }}"


def test_one_variant_goes_up_alone_with_the_card_beside_it(kernel, hub):
    kernel.write("build/CARD.md", f"# {ID}")
    assert "bad-card" in warning_codes(upload(kernel, "--from", CUDA, "--repo-id", "me/mine"))
    assert under("build", hub.files("me/mine", "v1")) == local(kernel, CUDA)
    assert hub.files("me/mine", "main")["README.md"] == f"# {ID}".encode()


def test_doubtful_origins_only_warn(kernel, hub):
    git(kernel.root, "init")
    git(kernel.root, "commit", "--allow-empty", "-m", "Start")
    head = git(kernel.root, "rev-parse", "HEAD").strip()
    for variant, commit, dirty in [(CPU, head, True), (CUDA, "a" * 40, False)]:
        origin = {"kernel-builder": {"version": "1"}, "kernel": {"commit": commit, "dirty": dirty}}
        edit_metadata(kernel, variant, provenance=origin)
    kernel.edit("build.toml", "version = 1", "version = 2")
    output = upload(kernel)
    assert warning_codes(output) == ["uncommitted-changes", "stale-build", "release-mismatch"]
    for fact in (": torch-cpu\n", f"({head[:12]}): torch-cuda\n", "soft-cap v1", "soft-cap v2"):
        assert fact in output
    edit_metadata(kernel, CPU, provenance=None)
    assert warning_codes(upload(kernel)) == ["stale-build", "stale-build", "release-mismatch"]
    assert under("build", hub.files(ID, "v1")) == local(kernel)


@pytest.mark.parametrize(
    ("spoil", "fact"),
    [
        (lambda kernel: kernel.build(), "[not-a-release]"),
        (lambda kernel: kernel.write(f"{CUDA}/_triton.py", "edited = True"), "_triton.py"),
        (lambda kernel: kernel.write(f"{CUDA}/metadata.json", "[]"), "metadata.json"),
        (lambda kernel: edit_metadata(kernel, CUDA, version=2), "torch-cuda is soft-cap v2"),
        (lambda kernel: kernel.write("CARD.md", "{% if %}"), "CARD.md:1: "),
        (lambda kernel: kernel.edit("build.toml", '"soft-cap"', '"other"'), "[release-mismatch]"),
    ],
    ids=["development", "audit", "metadata", "versions", "card", "name"],
)
def test_an_unfit_build_never_reaches_the_hub(kernel, hub, spoil, fact):
    spoil(kernel)
    output = upload(kernel, status=1)
    assert fact in output[output.index(error_line(output)) :]
    assert not hub.log


@pytest.mark.parametrize(
    ("options", "variables", "code", "fact"),
    [
        ([], {"HF_TOKEN": None}, "hub-token", "HF_TOKEN"),
        ([], {"HF_TOKEN": f"{TOKEN}\x01"}, "hub-token", "character"),
        ([], {"HF_TOKEN": f"{TOKEN}_old"}, "hub-failed", "401"),
        ([], {"HF_HUB_OFFLINE": "1"}, "hub-failed", "HF_HUB_OFFLINE"),
        (["--repo-id", "soft-cap"], {}, "usage", "ORG/NAME"),
        (["--repo-id", "a/b/c"], {}, "usage", "ORG/NAME"),
        (["--repo-id", ""], {}, "usage", "ORG/NAME"),
        (["--branch", "a..b"], {}, "usage", "'a..b'"),
        (["--create-pr"], {}, "usage", "--create-pr"),
    ],
)
def test_a_wrong_setting_gives_one_error(kernel, hub, options, variables, code, fact):
    assert fact in refusal(kernel, code, *options, **variables)
    assert not hub.repos


def test_a_refusing_or_silent_hub_gives_one_error(kernel, hub):
    hub.approved = False
    assert "approval" in refusal(kernel, "hub-failed")
    hub.log.clear()
    hub.before("refs", raising(Refusal(500, f"Cannot check {TOKEN}", headers=AT_ONCE)), nth=None)
    assert "500 (Cannot check <token>)" in refusal(kernel, "hub-failed", KILN_HUB_RETRIES=3)
    assert hub.log == 4 * ["refs"]
    assert "KILN_HUB_RETRIES" in refusal(kernel, "bad-setting", KILN_HUB_RETRIES="many")
    with Hub() as stopped:
        pass
    assert stopped.url in refusal(kernel, "hub-failed", HF_ENDPOINT=stopped.url)


def test_private_code_stays_out_of_a_public_repository(kernel, hub):
    repo = hub.add_repo(ID)
    assert "--private" in refusal(kernel, "usage", "--private")
    assert list(repo.branches) == ["main"]
    repo.private = True
    assert outcome(kernel, "--private")["status"] == "uploaded"


@pytest.mark.parametrize(
    ("moment", "route", "nth", "failure", "arrived"),
    [
        ("after", "branch", 1, Hangup(), []),
        ("before", "store", None, Refusal(507, "Storage is full"), []),
        ("after", "commit", 1, Hangup(), [CPU]),
        ("before", "commit", 2, Refusal(500, "Internal error"), [CPU]),
        ("before", "tree", 2, signal.SIGKILL, [CPU]),
        ("before", "commit", 3, signal.SIGINT, [CPU, CUDA]),
    ],
    ids=["branch", "large-file", "lost-answer", "second-variant", "killed", "card"],
)
def test_an_interrupted_upload_leaves_whole_variants_and_can_be_repeated(
    kernel, hub, moment, route, nth, failure, arrived
):
    repo = hub.add_repo(ID, {**local(kernel), "build/inherited/__init__.py": b""})
    enlarge(kernel)
    failures = [failure]

    def interrupt():
        if failures and isinstance(failure, Exception):
            raise failure
        if failures:
            process.send_signal(failure)
            raise Hangup

    getattr(hub, moment)(route, interrupt, nth)
    process = kernel.start(*UPLOAD, KILN_HUB_RETRIES=0)
    output, _ = process.communicate()
    if isinstance(failure, Exception):
        assert error_code(output) == "hub-failed"
    assert process.returncode != 0
    assert "Traceback" not in output
    assert_always_whole(repo)
    assert [v for v in (CPU, CUDA) if under(v, repo.files("v1")) == local(kernel, v)] == arrived
    assert "README.md" not in repo.files("main")

    failures.clear()
    upload(kernel)
    assert_always_whole(repo)
    assert under("build", repo.files("v1")) == local(kernel)
    assert "README.md" in repo.files("main")


@pytest.mark.parametrize(
    ("options", "route", "revision"),
    [([], "commit", "v1"), (["--create-pr"], "preupload", "refs/pr/1")],
)
def test_a_concurrent_upload_is_never_mixed_in(kernel, hub, options, route, revision):
    repo = hub.add_repo(ID)
    repo.put("v1", local(kernel))
    # The other upload adds a file that this upload has not seen, and shares one that it sends.
    kernel.write(f"{PACKAGE}/table.bin", "\0second")
    kernel.write(f"{PACKAGE}/other.py", "")
    kernel.build("--release")
    other = {**local(kernel), "build/torch-xpu/__init__.py": b""}
    (kernel.root / PACKAGE / "other.py").unlink()
    kernel.build("--release")
    hub.before(route, lambda: repo.put("v1", other))
    upload(kernel, *options)
    assert_always_whole(repo)
    assert repo.files(revision) == {**local(kernel), "build/torch-xpu/__init__.py": b""}


def test_failures_that_pass_are_waited_out(kernel, hub):
    hub.before("refs", raising(Refusal(503, "Overloaded", headers=AT_ONCE)))
    hub.before("create", raising(Refusal(429, "Slow down", headers={"RateLimit": '"api";r=0;t=0'})))
    hub.before("commit", raising(Refusal(409, "Another commit is in progress", headers=AT_ONCE)))
    hub.after("commit", raising(Refusal(504, "Gateway timeout", headers=AT_ONCE)), nth=2)
    hub.stalls.add("branch")
    assert outcome(kernel, KILN_HUB_TIMEOUT=3)["status"] == "uploaded"
    assert under("build", hub.files(ID, "v1")) == local(kernel)
    # The first, and one each for the variants and the card: none was made twice.
    assert len(hub.repos["kernel", ID].commits) == 3


def test_parallel_jobs_each_upload_their_variant(kernel, hub):
    hub.add_repo(ID)
    hub.holds_first_commit = True
    jobs = [kernel.start(*UPLOAD, "--from", variant) for variant in (CPU, CUDA)]
    assert [(job.communicate()[0], job.returncode)[1] for job in jobs] == [0, 0]
    assert "conflict" in hub.log
    assert under("build", hub.files(ID, "v1")) == local(kernel)


def test_a_pull_request_is_not_opened_twice(kernel, hub):
    repo = hub.add_repo(ID)
    hub.after("commit", raising(Refusal(504, "Gateway timeout", headers=AT_ONCE)))
    assert "504" in refusal(kernel, "hub-failed", "--create-pr")
    assert len(repo.pulls) == 1


def test_a_token_that_is_renewed_meanwhile_is_used(kernel, hub, tmp_path):
    def renew():
        hub.token = "hf_renewed"
        (tmp_path / "token").write_text(hub.token)

    (tmp_path / "token").write_text(TOKEN)
    hub.before("preupload", renew)
    assert "hf_renewed" not in upload(kernel, HF_TOKEN=None, HF_TOKEN_PATH=tmp_path / "token")
    assert under("build", hub.files(ID, "v1")) == local(kernel)


def test_a_race_that_is_always_lost_ends(kernel, hub):
    repo = hub.add_repo(ID)
    hub.before("commit", lambda: repo.put("v1", {}), nth=None)
    assert "v1" in refusal(kernel, "hub-busy")


def test_a_file_that_changes_after_the_audits_is_not_sent(kernel, hub):
    hub.before("create", lambda: kernel.write(f"{CUDA}/_triton.py", "rebuilt = True"))
    assert f"{CUDA}/_triton.py" in refusal(kernel, "files-changed")
    assert "commit" not in hub.log


@pytest.mark.parametrize("client", ["None", f"SimpleNamespace({TOO_OLD})"])
def test_a_missing_or_old_client_is_named(kernel, client):
    fake = f"import sys\nfrom types import *\nsys.modules['huggingface_hub'] = {client}"
    kernel.write("site/sitecustomize.py", fake)
    assert "'huggingface_hub>=1.10'" in refusal(kernel, "missing-package", PYTHONPATH="site")


def test_the_oldest_client_that_kernels_allows_uploads_and_names_errors(kernel, hub, no_torch):
    old = {"PYTHONPATH": f"{no_torch}:{OLD_LIBRARIES}"}
    version = "import huggingface_hub; print(huggingface_hub.__version__)"
    assert kernel.run(sys.executable, "-c", version, **old) == "1.10.0\n"
    assert "HF_ENDPOINT" in refusal(kernel, "hub-failed", HF_ENDPOINT="http://127.0.0.1:1", **old)
    assert outcome(kernel, **old)["status"] == "uploaded"
    assert outcome(kernel)["status"] == "no_changes"


def test_a_client_that_knows_no_sha256_ids_is_named(kernel, hub, no_torch):
    hub.add_repo(ID, object_format="sha256")
    line = refusal(kernel, "hub-failed", PYTHONPATH=f"{no_torch}:{OLD_LIBRARIES}")
    assert "pip install --upgrade huggingface_hub" in line


def test_a_large_file_that_changes_while_it_is_sent_is_not_committed(kernel, hub):
    hub.after("store", lambda: kernel.write(f"{CUDA}/table.bin", "\0other"))
    # The Hub's own check of the hash may notice first.
    assert error_code(upload(kernel, status=1)) in ("files-changed", "hub-failed")
    assert "commit" not in hub.log


def test_commits_are_filled_with_whole_parts():
    def part(name, size):
        files = {f"build/{name}/{n}": File(b"", "new", ()) for n in range(size)}
        return Part(name, files, f"build/{name}/")

    parts = [part("a", 400), part("b", 599), part("c", 1), part("d", 1500), part("e", 1)]
    commits = plan_commits(parts, {"build/b/stale": "old"}, is_new=False)
    assert [commit.parts for commit in commits] == [["a", "b"], ["c"], ["d"], ["e"]]
    assert [commit.deleted for commit in commits] == [["build/b/stale"], [], [], []]
