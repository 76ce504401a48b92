"""A header library called `words`, for the `tiny` kernel."""

from helpers import git
from nix_store import commit_all


def header_repository(root):
    """Make two commits, and return the table that declares the first."""
    header = root / "include/words/word.h"
    header.parent.mkdir(parents=True)
    (root / "README").touch()
    for word in ("pinned word", "later word"):
        header.write_text(f'#define WORD "{word}"\n')
        commit_all(root)
    commit = git(root, "rev-parse", "HEAD~").strip()
    return f'git = "file://{root}"\ncommit = "{commit}"\ninclude = ["include"]'


def depend_on(tiny, table):
    tiny.edit("build.toml", '["torch"]', '["words"]')
    tiny.edit("build.toml", "[torch]", f"[header-library.words]\n{table}\n\n[torch]")
    tiny.write("src/answer.cpp", "#include <words/word.h>\nconst char* answer() { return WORD; }")
