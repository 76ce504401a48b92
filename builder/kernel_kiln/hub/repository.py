"""One repository on the Hub, through `huggingface_hub`, with its errors as `KilnError`s."""

import hashlib
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple, TypeVar
from urllib.parse import quote

from kernel_kiln.hub.changes import Commit, File
from kernel_kiln.hub.failures import LOG_IN, classified, explain
from kernel_kiln.hub.retries import (
    TIMEOUT_VARIABLE,
    BranchMovedError,
    PassingError,
    Retries,
    setting,
)
from kernel_kiln.toolchain.fixes import pip_install
from kernel_kiln.util import KilnError, Version

# The oldest client that `kernels` takes. It knows repositories of the type `kernel`.
_OLDEST_CLIENT = "1.10"
_Answer = TypeVar("_Answer")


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
        _limit_silence(setting(TIMEOUT_VARIABLE))
        # The client renews some tokens, so there may be several to hide.
        self._tokens: set[str] = set()
        with self._trying("get a token"):
            token = huggingface_hub.get_token()
        if needs_token and not token:
            raise KilnError(f"there is no Hub token; {LOG_IN}", "hub-token")
        # The HTTP library would quote such a token in its error.
        if token and not re.fullmatch(r"[!-~]+", token):
            raise KilnError("the Hub token has an invalid character; copy it again", "hub-token")
        # With True, the client gets the token anew for each request.
        self._api.token = True if token else None

    def url(self, branch: str) -> str:
        prefix = "kernels/" if self.type == "kernel" else ""
        return f"{self._api.endpoint}/{prefix}{self.id}/tree/{quote(branch, safe='')}"

    def heads(self) -> dict[str, str] | None:
        """Return each branch's commit, or None if the repository is missing or hidden."""
        from huggingface_hub.errors import RepositoryNotFoundError

        def read() -> dict[str, str] | None:
            try:
                refs = self._api.list_repo_refs(self.id, repo_type=self.type)
            except RepositoryNotFoundError as error:
                # The client also uses this class for a token that the Hub rejects.
                if self._api.token and error.response.status_code != 404:
                    raise
                return None
            return {branch.name: branch.target_commit for branch in refs.branches}

        return self._retrying(f"read {self.id}", read)

    def is_private(self) -> bool:
        read = partial(self._api.repo_info, self.id, repo_type=self.type)
        return bool(self._retrying(f"read {self.id}", read).private)

    def files(self, commit: str | None) -> dict[str, str]:
        """Return each file's id: its SHA-256 if it is in LFS, or else git's."""
        from huggingface_hub import RepoFile

        def read() -> list[RepoFile]:
            tree = self._api.list_repo_tree(
                self.id, recursive=True, revision=commit, repo_type=self.type
            )
            return [entry for entry in tree if isinstance(entry, RepoFile)]

        files = self._retrying(f"list the files of {self.id}", read) if commit else []
        return {file.path: file.lfs.sha256 if file.lfs else file.blob_id for file in files}

    def create(self, *, private: bool) -> None:
        create = partial(self._api.create_repo, self.id, repo_type=self.type, exist_ok=True)
        # None leaves it to the organisation's default.
        self._retrying(f"create {self.id}", partial(create, private=private or None))

    def create_branch(self, branch: str) -> None:
        create = partial(self._api.create_branch, self.id, repo_type=self.type, exist_ok=True)
        self._retrying(f"create the branch {branch} of {self.id}", partial(create, branch=branch))

    def commit(
        self, commit: Commit, revision: str, parent: str | None, title: str, *, create_pr: bool
    ) -> tuple[str, PullRequest | None]:
        """Return the new head, and any pull request. The caller retries, with a new plan."""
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

    def _retrying(self, action: str, call: Callable[[], _Answer]) -> _Answer:
        retries = Retries()
        while True:
            try:
                with self._trying(action):
                    return call()
            except PassingError as error:
                retries.wait_or_raise(error)

    def _note_token(self) -> str | None:
        from huggingface_hub import get_token

        with suppress(Exception):
            if token := get_token():
                self._tokens.add(token)
                return token
        return None

    @contextmanager
    def _trying(self, action: str) -> Iterator[None]:
        token = self._note_token()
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
            status, reason = explain(cause or error, self._api.endpoint, self.type)
            is_renewed = self._note_token() != token
            for each in self._tokens:
                reason = reason.replace(each, "<token>")
            message = f"cannot {action}: {' '.join(reason.split())}"
            if status == 401 and is_renewed:
                raise PassingError(message, "hub-failed", wait=0) from None
            raise classified(cause or error, status, message) from None


def _limit_silence(seconds: int) -> None:
    """The client waits for ever by default, and some of its calls insist on that."""
    import huggingface_hub

    def limit(request: Any) -> None:
        given = request.extensions.get("timeout", {})
        phases = ("connect", "read", "write", "pool")
        request.extensions["timeout"] = {phase: given.get(phase) or seconds for phase in phases}

    usual = huggingface_hub.get_session()
    hooks = {**usual.event_hooks, "request": [*usual.event_hooks["request"], limit]}
    client = partial(type(usual), event_hooks=hooks, follow_redirects=True, timeout=None)
    huggingface_hub.set_client_factory(client)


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
