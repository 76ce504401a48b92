"""Download and check one pinned file, with nothing but a Python and its pip."""

import os
import re
import shutil
import zipfile
from pathlib import Path

from kernel_kiln.pins.conda import download_package, unpack_package
from kernel_kiln.pins.mirrors import Mirrors, git_url, is_remote
from kernel_kiln.pins.pin import Pin, checked
from kernel_kiln.pins.wheels import download_pinned_wheel
from kernel_kiln.util import KilnError
from kernel_kiln.util.process import capture

# The files must be as committed, whatever the user's settings would do to a checkout.
_AS_COMMITTED = "* -text -filter -ident -working-tree-encoding\n"
_GIT_OPTIONS = ("-c", "core.symlinks=true", "-c", f"core.hooksPath={os.devnull}")
# A git hook that runs Kiln has these set, for the author's own repository.
_REPOSITORY_VARIABLES = ("GIT_DIR", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_WORK_TREE")


def download(pin: Pin, folder: Path, mirrors: Mirrors | None = None) -> Path:
    """Return the file, or its contents if it is pinned unpacked. `mirrors` come from a lock."""
    mirrors = mirrors or {}
    if pin["registry"] == "git":
        return checked(pin, tree_from_git(pin, folder, mirrors.get("git", {}).get(pin["name"])))
    return contents(pin, download_archive(pin, folder, mirrors), folder)


def download_archive(pin: Pin, folder: Path, mirrors: Mirrors) -> Path:
    if pin["registry"] == "pypi":
        return checked(pin, download_pinned_wheel(pin, folder, mirrors))
    return download_package(pin, folder, mirrors)


def contents(pin: Pin, archive: Path, folder: Path) -> Path:
    """What enters the store of `archive`: the file itself, or a tree that is made in `folder`."""
    if "folders" in pin:
        return checked(pin, tree_from_wheel(pin, archive))
    return checked(pin, unpack_package(pin, archive, folder)) if "narSha256" in pin else archive


def tree_from_wheel(pin: Pin, wheel: Path) -> Path:
    """Take the pin's `folders`, and nothing else, out of the wheel."""
    tree = _new_tree(pin, wheel.parent)
    prefixes = tuple("" if folder == "." else f"{folder}/" for folder in pin["folders"])
    try:
        with zipfile.ZipFile(wheel) as archive:
            names = [name for name in archive.namelist() if name.startswith(prefixes)]
            for name in names:
                # zipfile would drop those parts, and so put the file in another's place.
                if name.startswith("/") or ".." in name.split("/"):
                    raise _unusable(wheel.name, f"{name!r} leads out of the wheel")
            archive.extractall(tree, names)
    except zipfile.BadZipFile as error:
        raise _unusable(wheel.name, f"it is damaged ({error})") from None
    return _with_folders(pin, tree, wheel.name)


def tree_from_git(pin: Pin, scratch: Path, mirror: str | None = None) -> Path:
    """Use `mirror`, which comes from a lock, unless the user's git settings redirect the URL."""
    tree, repository = _new_tree(pin, scratch), scratch / "repository"
    url, commit = pin["name"], pin["version"]
    env = {name: value for name, value in os.environ.items() if name not in _REPOSITORY_VARIABLES}

    def git(*arguments: str) -> str:
        command = ["git", f"--git-dir={repository}", *_GIT_OPTIONS, *arguments]
        return capture(command, env=env, timeout=None)

    def start_repository() -> None:
        shutil.rmtree(repository, ignore_errors=True)
        git("init", "--quiet", "--bare", "--template=")
        (repository / "info").mkdir()
        (repository / "info/attributes").write_text(_AS_COMMITTED)
        patterns = [re.sub(r"[][*?\\]", r"\\\g<0>", folder) for folder in pin["folders"]]
        wanted = "".join("/*\n" if folder == "." else f"/{folder}/\n" for folder in patterns)
        (repository / "info/sparse-checkout").write_text(wanted)
        git("remote", "add", "--", "origin", url)

    if mirror and is_remote(mirror) and git_url(url) == url:
        url = mirror
    try:
        try:
            start_repository()
            git("fetch", "--quiet", "--filter=blob:none", "--depth=1", "origin", commit)
        except KilnError:
            # Some servers give out only what a branch or tag names. With the filter still set up,
            # git would ask a plain file server for each missing object, without end.
            start_repository()
            git("fetch", "--quiet", "--tags", "origin")
        git(f"--work-tree={tree}", "-c", "core.sparseCheckout=true", "read-tree", "-mu", commit)
    except KilnError as error:
        raise KilnError(
            f"cannot fetch commit {commit} from {url}; check both and your network, or name a "
            f"mirror with git's url.<mirror>.insteadOf. {str(error).rpartition('fatal: ')[2]}",
            "download-failed",
        ) from error
    for link in (path for path in tree.rglob("*") if path.is_symlink()):
        # Unlike `resolve`, this does not raise on a loop of links.
        if not Path(os.path.realpath(link)).is_relative_to(tree.resolve()):
            raise _unusable(url, f"{link.relative_to(tree)} links out of the pinned files")
    return _with_folders(pin, tree, url)


def _with_folders(pin: Pin, tree: Path, origin: str) -> Path:
    for folder in pin["folders"]:
        if not (tree / folder).is_dir():
            raise _unusable(origin, f"it has no folder {folder!r}")
    return tree


def _unusable(origin: str, cause: str) -> KilnError:
    hint = "check `include` in build.toml, or use another release"
    return KilnError(f"cannot take headers from {origin}: {cause}; {hint}", "bad-header-library")


def _new_tree(pin: Pin, scratch: Path) -> Path:
    tree = scratch / f"{Path(pin['file']).name}-unpacked"
    tree.mkdir()
    return tree


def format_size(size: int) -> str:
    if size >= 1e9:
        return f"{size / 1e9:.1f} GB"
    return f"{size / 1e6:.0f} MB" if size >= 1e6 else f"{max(size / 1e3, 1):.0f} kB"
