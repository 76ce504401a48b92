"""Plan the commits that make a branch hold a release. This reads neither files nor the Hub."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

MAX_OPERATIONS = 1000


@dataclass(frozen=True)
class File:
    """A file to upload, with each hash under which the Hub may list it."""

    source: Path | bytes
    sha256: str
    # A file outside LFS is listed by its git id, which is a SHA-1 or a SHA-256.
    git_ids: tuple[str, ...]


@dataclass(frozen=True)
class Part:
    """Files that reach the Hub together or not at all: a variant, the benchmarks or the card."""

    name: str
    files: Mapping[str, File]
    # Any other file in `folder` whose path there fits `pattern` is stale.
    folder: str | None = None
    pattern: str = "*"


@dataclass
class Commit:
    parts: list[str] = field(default_factory=list)
    added: dict[str, File] = field(default_factory=dict)
    # A path that ends in a slash is a folder.
    deleted: list[str] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.added) + len(self.deleted)


def plan_commits(parts: Sequence[Part], remote: Mapping[str, str], *, is_new: bool) -> list[Commit]:
    """`remote` gives the id of each file on the branch."""
    # A branch counts as new only until its first commit, so that one deletes the inherited files.
    commits = [Commit(deleted=_inherited(parts, remote) if is_new else [])]
    for part in parts:
        added = {
            path: file
            for path, file in part.files.items()
            if remote.get(path) not in (file.sha256, *file.git_ids)
        }
        deleted = sorted(path for path in remote if _is_stale(path, part))
        size = len(added) + len(deleted)
        if not size:
            continue
        if len(commits[-1]) + size > MAX_OPERATIONS:
            commits.append(Commit())
        commits[-1].parts.append(part.name)
        commits[-1].added |= added
        commits[-1].deleted += deleted
    return [commit for commit in commits if len(commit)]


def _is_stale(path: str, part: Part) -> bool:
    if part.folder is None or path in part.files or not path.startswith(part.folder):
        return False
    inner = path.removeprefix(part.folder)
    return part.pattern == "*" or ("/" not in inner and fnmatchcase(inner, part.pattern))


def _inherited(parts: Sequence[Part], remote: Collection[str]) -> list[str]:
    """List the entries that belong to no part, in the top folders that the parts go to."""
    tops = {part.folder.split("/")[0] for part in parts if part.folder}
    entries = set()
    for path in remote:
        top, _, rest = path.partition("/")
        is_claimed = any(path in part.files or _is_stale(path, part) for part in parts)
        if top in tops and rest and not is_claimed:
            name, slash, _ = rest.partition("/")
            entries.add(f"{top}/{name}{slash}")
    return sorted(entries)
