"""Upload a release to the Hub, in commits that each hold only whole variants."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import product

from kernel_kiln.hub.changes import Part, plan_commits
from kernel_kiln.hub.release import Release
from kernel_kiln.hub.repository import Repository
from kernel_kiln.hub.retries import BranchMovedError, PassingError, Retries
from kernel_kiln.util import KilnError, warn
from kernel_kiln.variant.names import is_sibling, shadows

MAIN = "main"


@dataclass
class Upload:
    """One run of `kiln upload`: its options, and what it has done so far."""

    repository: Repository
    release: Release
    branch: str
    private: bool
    create_pr: bool
    prune: bool
    tell: Callable[[str], None]
    changed: bool = False
    # The address of each branch's pull request.
    pull_requests: dict[str, str] = field(default_factory=dict)

    def preview(self) -> Iterator[str]:
        """Say what `send` would do."""
        heads = self._heads()
        if heads is None:
            kind = "private repository" if self.private else "repository"
            yield f"create the {kind} {self.repository.id}"
        heads = heads or {}
        if self.branch not in (*heads, MAIN):
            yield f"create the branch {self.branch}"
        for branch, parts in self._parts_by_branch(heads).items():
            head = heads.get(branch, heads.get(MAIN))
            remote = self.repository.files(head)
            commits = plan_commits(parts, remote, is_new=_is_new(branch, head, heads))
            if commits and self.create_pr:
                yield f"open a pull request for {branch}"
            for commit in commits:
                yield from (f"delete {branch}:{path}" for path in commit.deleted)
                for path in commit.added:
                    yield f"{'replace' if path in remote else 'add'} {branch}:{path}"

    def send(self) -> None:
        heads = self._heads()
        parts_by_branch = self._parts_by_branch(heads or {})
        if heads is None:
            self.repository.create(private=self.private)
            self._did(f"created the repository {self.repository.id}")
        if self.branch not in (*(heads or ()), MAIN):
            self.repository.create_branch(self.branch)
            self._did(f"created the branch {self.branch}")
        for branch, parts in parts_by_branch.items():
            self._send_to(branch, parts)

    def _heads(self) -> dict[str, str] | None:
        repository = self.repository
        heads = repository.heads()
        if heads is None and self.create_pr:
            problem = f"the Hub has no {repository.type} repository {repository.id}"
            fix = "check the id and the token, or drop --create-pr to create it"
            raise KilnError(f"{problem} to open a pull request in; {fix}", "usage")
        if heads is not None and self.private and not repository.is_private():
            fix = "make it private on the Hub, or drop --private"
            raise KilnError(f"{repository.id} exists and is public; {fix}", "usage")
        return heads

    def _parts_by_branch(self, heads: dict[str, str]) -> dict[str, list[Part]]:
        """The card comes last, so that it never announces what cannot be loaded yet."""
        parts = {self.branch: [*self.release.parts, *self._removals(heads)]}
        if self.release.card:
            parts.setdefault(MAIN, []).append(self.release.card)
        return parts

    def _removals(self, heads: dict[str, str]) -> list[Part]:
        """The loader goes by names alone, so a variant that stays can hide a new one."""
        head = heads.get(self.branch)
        if head is None or _is_new(self.branch, head, heads):
            return []
        ours = [part.name for part in self.release.parts]
        remote = [path.split("/") for path in self.repository.files(head)]
        on_the_hub = {path[1] for path in remote if path[0] == "build" and len(path) > 2}
        others = sorted(on_the_hub.difference(ours))
        if self.prune:
            return [Part(f"the removal of {name}", {}, f"build/{name}/") for name in others]
        for other, name in product(others, ours):
            if not shadows(other, name):
                continue
            problem = f"{self.branch} has {other}, which get_kernel can prefer to {name}"
            # A build for a later CUDA may be just as new, and come from another job.
            if not is_sibling(other, name):
                fix = "pass --prune to delete it, or raise general.version"
                raise KilnError(f"{problem}; {fix}", "shadowing-variant")
            warn(f"{problem}; upload that too, or pass --prune", "shadowing-variant")
        return []

    def _send_to(self, branch: str, parts: Sequence[Part]) -> None:
        """Plan each commit against the head that it names as its parent."""
        repository = self.repository
        title = f"Upload {self.release.name} v{self.release.version}"
        heads = repository.heads() or {}
        revision, head, retries = branch, heads.get(branch), Retries()
        is_first = True
        while parts:
            is_new = is_first and _is_new(branch, head, heads)
            commits = plan_commits(parts, repository.files(head), is_new=is_new)
            if not commits:
                return
            commit, opens = commits[0], self.create_pr and revision == branch
            try:
                head, opened = repository.commit(commit, revision, head, title, create_pr=opens)
            except PassingError as error:
                # A commit whose answer was lost may have opened a pull request, or added to one.
                is_unknown = self.create_pr and error.may_have_happened
                if is_unknown or (revision != branch and isinstance(error, BranchMovedError)):
                    raise
                retries.wait_or_raise(error)
                if revision == branch:
                    heads = repository.heads() or {}
                    head = heads.get(branch)
                    # If it did happen, nothing may be left to send.
                    self.changed |= error.may_have_happened
                continue
            if opened:
                revision, self.pull_requests[branch] = opened.revision, opened.url
                self.tell(f"opened {opened.url}")
            counts = f"{len(commit.added)} sent, {len(commit.deleted)} deleted"
            self._did(f"{revision}: committed {', '.join(commit.parts) or 'a cleanup'} ({counts})")
            # Two uploads of one variant would otherwise undo each other for ever.
            remaining = {name for later in commits[1:] for name in later.parts}
            parts, is_first = [part for part in parts if part.name in remaining], False

    def _did(self, message: str) -> None:
        self.changed = True
        self.tell(message)


def _is_new(branch: str, head: str | None, heads: dict[str, str]) -> bool:
    """A branch starts as a copy of main, and an interrupted upload can leave it so."""
    return branch != MAIN and head == heads.get(MAIN)
