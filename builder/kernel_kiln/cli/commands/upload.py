"""`kiln upload`."""

import argparse
import json
import re
from pathlib import Path

from kernel_kiln.hub.release import read_release
from kernel_kiln.hub.repository import Repository
from kernel_kiln.hub.upload import Upload
from kernel_kiln.project.model import Project
from kernel_kiln.project.reader import read_project
from kernel_kiln.util import KilnError, say, warn
from kernel_kiln.variant.folders import choose_builds

# Git's rules. The Hub would apply them only after it has created the repository.
_BAD_BRANCH_NAME = r"""(?x)
      [\x00-\x20\x7f~^:?*[\\]    # a character that git reserves
    | \.\. | // | @\{ | /\.      # a pair that it reserves
    | ^ ([-./] | refs/ | $)      # at the start
    | [./]$ | \.lock(/|$)        # at the end
"""


def add_upload_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--repo-id", metavar="ORG/NAME", help="default: general.hub.repo-id")
    add("--branch", help="default: general.hub.branch, or else v<version>")
    add("--private", action="store_true", help="create the repository as private")
    add("--repo-type", choices=["kernel", "model"], default="kernel", help="default: %(default)s")
    add("--create-pr", action="store_true", help="open pull requests instead of committing")
    add("--prune", action="store_true", help="delete the branch's other variants")
    add("--dry-run", action="store_true", help="list the changes, and make none")
    add("--output-json", type=Path, metavar="PATH", help="write the outcome there")
    add("-q", "--quiet", action="store_true", help="show no progress")


def upload(arguments: argparse.Namespace) -> int:
    job = _prepare(arguments)
    repo_id, url = job.repository.id, job.repository.url(job.branch)
    if arguments.dry_run:
        status, lines = "dry_run", [f"would {step}" for step in job.preview()]
    else:
        job.send()
        status = "pull_request_created" if job.pull_requests else "uploaded"
        lines = list(job.pull_requests.values()) or ([url] if job.changed else [])
    if not lines:
        status = "no_changes"
        job.tell(f"no changes: {job.branch} of {repo_id} holds all this already")
    for line in lines:
        print(line)
    if path := arguments.output_json:
        outcome = {"status": status, "repo_id": repo_id, "branch": job.branch, "url": url}
        requests = [{"branch": name, "url": link} for name, link in job.pull_requests.items()]
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps({**outcome, "pull_requests": requests}, indent=2) + "\n")
    return 0


def find_target(arguments: argparse.Namespace) -> tuple[Project | None, Repository, str | None]:
    """Check what needs no build: the repository id, the branch and the token."""
    root: Path = arguments.dir
    project = read_project(root) if (root / "build.toml").exists() else None
    # An empty option is probably an unset shell variable, so it does not mean the default.
    repo_id, branch = arguments.repo_id, arguments.branch
    if project:
        repo_id = project.repo_id if repo_id is None else repo_id
        branch = project.hub_branch if branch is None else branch
    if repo_id is None:
        fix = f"pass --repo-id, or set general.hub.repo-id in {root / 'build.toml'}"
        raise KilnError(f"no repository is named; {fix}", "usage")
    if branch is not None and re.search(_BAD_BRANCH_NAME, branch):
        raise KilnError(f"{branch!r} is not a branch name like v1 or fix/overflow", "usage")
    repository = Repository(
        repo_id, arguments.repo_type, needs_token=not arguments.dry_run, quiet=arguments.quiet
    )
    return project, repository, branch


def _prepare(arguments: argparse.Namespace) -> Upload:
    project, repository, branch = find_target(arguments)
    builds = choose_builds(arguments.dir, arguments.builds)
    release = read_release(arguments.dir, builds, project, repository.id)
    if project and (release.name, release.version) != (project.name, project.version):
        built = f"{builds} holds {release.name} v{release.version}"
        mismatch = f"{built}, and build.toml describes {project.name} v{project.version}"
        if release.name != project.name and arguments.repo_id is None:
            raise KilnError(f"{mismatch}; build again, or pass --repo-id", "release-mismatch")
        warn(mismatch, "release-mismatch")
    if arguments.repo_type != "kernel":
        warn("`get_kernel` reads only repositories of the type kernel", "usage")
    return Upload(
        repository,
        release,
        branch or f"v{release.version}",
        private=arguments.private,
        create_pr=arguments.create_pr,
        prune=arguments.prune,
        tell=(lambda _: None) if arguments.quiet else say,
    )
