"""One repository on the Hub, through `huggingface_hub`, with its errors as `KilnError`s."""

import hashlib
import importlib
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple
from urllib.parse import quote

from kernel_kiln.hub.changes import Commit, File
from kernel_kiln.toolchain.fixes import pip_install
from kernel_kiln.util import KilnError, Version

# The oldest client that `kernels` takes. It knows repositories of the type `kernel`.
_OLDEST_CLIENT = "1.10"
_LOG_IN = "set HF_TOKEN, or run `hf auth login`"


class BranchMovedError(KilnError):
    """Another commit reached the branch first."""


class PullRequest(NamedTuple):
    url: str
    revision: str


class Repository:
    """The calls to the Hub that an upload needs. No message ever holds the token."""

    def __init__(self, repo_id: str, repo_type: str, *, needs_token: bool, quiet: bool) -> None:
        install = f"run `{pip_install(f'huggingface_hub>={_OLDEST_CLIENT}')}`"
        try:
            import huggingface_hub
            from huggingface_hub import constants, utils
        except ImportError:
            raise KilnError(f"huggingface_hub is missing; {install}", "missing-package") from None
        version = huggingface_hub.__version__
        if Version.leading(version) < Version.leading(_OLDEST_CLIENT):
            raise KilnError(f"huggingface_hub {version} is too old; {install}", "missing-package")
        # Before 2.3 the client knows the URLs of kernels, but leaves the type out of this list.
        if repo_type not in constants.REPO_TYPES:
            constants.REPO_TYPES.append(repo_type)
        try:
            utils.validate_repo_id(repo_id if "/" in repo_id else "")  # type: ignore[attr-defined]
        except ValueError:
            form = "ORG/NAME, with letters, digits and single inner dots, dashes or underscores"
            raise KilnError(f"{repo_id!r} is not a repository id; write {form}", "usage") from None
        self._shows_bars = not quiet and sys.stderr.isatty()
        if not self._shows_bars:
            utils.disable_progress_bars()  # type: ignore[attr-defined]
        self.id, self.type = repo_id, repo_type
        self._api = huggingface_hub.HfApi()
        self._token = None
        with self._trying("get a token"):
            self._api.token = self._token = huggingface_hub.get_token()
        if needs_token and not self._token:
            raise KilnError(f"there is no Hub token; {_LOG_IN}", "hub-token")
        # The HTTP library would quote such a token in its error.
        if self._token and not re.fullmatch(r"[!-~]+", self._token):
            raise KilnError("the Hub token has an invalid character; copy it again", "hub-token")

    def url(self, branch: str) -> str:
        prefix = "kernels/" if self.type == "kernel" else ""
        return f"{self._api.endpoint}/{prefix}{self.id}/tree/{quote(branch, safe='')}"

    def heads(self) -> dict[str, str] | None:
        """Return each branch's commit, or None if the repository is missing or hidden."""
        from huggingface_hub.errors import RepositoryNotFoundError

        with self._trying(f"read {self.id}"):
            try:
                refs = self._api.list_repo_refs(self.id, repo_type=self.type)
            except RepositoryNotFoundError as error:
                # The client also uses this class for a token that the Hub rejects.
                if self._token and error.response.status_code != 404:
                    raise
                return None
        return {branch.name: branch.target_commit for branch in refs.branches}

    def is_private(self) -> bool:
        with self._trying(f"read {self.id}"):
            return bool(self._api.repo_info(self.id, repo_type=self.type).private)

    def files(self, commit: str | None) -> dict[str, str]:
        """Return each file's id: its SHA-256 if it is in LFS, or else git's."""
        from huggingface_hub import RepoFile

        if commit is None:
            return {}
        with self._trying(f"list the files of {self.id}"):
            tree = self._api.list_repo_tree(
                self.id, recursive=True, revision=commit, repo_type=self.type
            )
            files = [entry for entry in tree if isinstance(entry, RepoFile)]
        return {file.path: file.lfs.sha256 if file.lfs else file.blob_id for file in files}

    def create(self, *, private: bool) -> None:
        with self._trying(f"create {self.id}"):
            # None leaves it to the organisation's default.
            self._api.create_repo(
                self.id, repo_type=self.type, private=private or None, exist_ok=True
            )

    def create_branch(self, branch: str) -> None:
        with self._trying(f"create the branch {branch} of {self.id}"):
            self._api.create_branch(self.id, branch=branch, repo_type=self.type, exist_ok=True)

    def commit(
        self, commit: Commit, revision: str, parent: str | None, title: str, *, create_pr: bool
    ) -> tuple[str, PullRequest | None]:
        """Return the new head, and the pull request if one was opened."""
        from huggingface_hub import CommitOperationAdd, CommitOperationDelete

        with self._trying(f"commit to {revision} of {self.id}"):
            added = [CommitOperationAdd(path, file.source) for path, file in commit.added.items()]
            self._api.preupload_lfs_files(
                self.id,
                added,
                repo_type=self.type,
                revision=revision,
                create_pr=create_pr,
                free_memory=False,
                # Or the client silently drops each file that the repository's .gitignore names.
                gitignore_content="# Nothing is ignored.\n",
            )
            for operation, file in zip(added, commit.added.values(), strict=True):
                _require_unchanged(operation, file)
            # The client skips files that the head has, but bases a pull request on `parent`.
            if create_pr and (self.heads() or {}).get(revision) != parent:
                raise BranchMovedError(f"{revision} keeps changing; upload again later", "hub-busy")
            made = self._api.create_commit(
                self.id,
                [*map(CommitOperationDelete, commit.deleted), *added],
                commit_message=title,
                commit_description="\n".join(f"- {name}" for name in commit.parts),
                repo_type=self.type,
                revision=revision,
                create_pr=create_pr,
                parent_commit=parent,
            )
        url, opened = made.pr_url, made.pr_revision
        return made.oid, PullRequest(url, opened) if url and opened else None

    @contextmanager
    def _trying(self, action: str) -> Iterator[None]:
        try:
            yield
        except KilnError:
            raise
        # The client raises its own errors, its HTTP library's, Xet's, and plain built-in ones.
        except Exception as error:
            # The client wraps whatever stops a large file, and leaves its progress bar open.
            cause = error.__cause__ if isinstance(error, RuntimeError) else None
            if cause and self._shows_bars:
                print(file=sys.stderr)
            status, reason = _explain(cause or error, self._api.endpoint, self.type)
            if self._token:
                reason = reason.replace(self._token, "<token>")
            message = f"cannot {action}: {' '.join(reason.split())}"
            if status == 412:
                raise BranchMovedError(message, "hub-busy") from None
            raise KilnError(message, "hub-failed") from None


def _require_unchanged(operation: Any, file: File) -> None:
    """Commit only the bytes that were audited. Large files have been sent by now."""
    if isinstance(file.source, bytes):
        return
    if getattr(operation, "_upload_mode", None) == "lfs":
        # It may have changed between the client's hashing and its sending.
        with file.source.open("rb") as stream:
            now = hashlib.file_digest(stream, "sha256").hexdigest()
    else:
        # The Hub wants this small file in the commit itself, and the client would read it again.
        operation.path_or_fileobj = content = file.source.read_bytes()
        now = hashlib.sha256(content).hexdigest()
    if not now == operation.upload_info.sha256.hex() == file.sha256:
        raise KilnError(f"{operation.path_in_repo} has changed; upload again", "files-changed")


def _explain(error: BaseException, endpoint: str, repo_type: str) -> tuple[int | None, str]:
    """Return the HTTP status, if there is one, and the cause with its fix."""
    from huggingface_hub import utils
    from huggingface_hub.errors import HfHubHTTPError, OfflineModeIsEnabled

    # Newer clients say which HTTP library they use. Older ones use httpx.
    httpx = getattr(utils, "httpx", None) or importlib.import_module("httpx")
    if isinstance(error, OfflineModeIsEnabled):
        return None, "the client is offline; unset HF_HUB_OFFLINE"
    if isinstance(error, httpx.TransportError):
        fix = "check the network and HF_ENDPOINT, then upload again"
        return None, f"no answer from {endpoint} ({error}); {fix}"
    if "not a valid commit OID" in str(error):
        upgrade = pip_install("--upgrade", "huggingface_hub")
        return None, f"this huggingface_hub is too old for SHA-256 git ids; run `{upgrade}`"
    if not isinstance(error, HfHubHTTPError):
        return None, f"{str(error).rstrip('.') or type(error).__name__}; fix that and upload again"
    status = error.response.status_code
    approval = ", and publishing kernels needs the Hub's approval" if repo_type == "kernel" else ""
    fix = {
        401: f"the token is wrong or has expired; {_LOG_IN}",
        403: f"the token must allow writing there{approval}",
        404: "check the repository id and HF_ENDPOINT",
        412: "others keep committing to that branch; upload again when they are done",
    }.get(status, "upload again to send what is missing")
    said = error.server_message or error.response.reason_phrase
    return status, f"the Hub answered {status} ({said}); {fix}"
