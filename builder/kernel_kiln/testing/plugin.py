"""What pytest loads. Outside a kernel's folder it only adds its options."""

import glob
from collections.abc import Generator
from pathlib import Path

import pytest

from kernel_kiln.testing import ALLOW_HUB, message_of
from kernel_kiln.util import KilnError

_HOOKS = "kiln-hooks"
_TOO_DEEP = pytest.StashKey[list[Path]]()


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("kiln", "kernels built by Kiln").addoption
    add("--kiln-strict", action="store_true", help="fail unless a GPU test ran on a GPU")
    about = "let this dependency, or this copy of the kernel, come from the Hub"
    add(ALLOW_HUB, action="append", default=[], metavar="REPO", help=about)
    add("--kiln-no-alias", action="store_true", help="leave `import <kernel's name>` to Python")


@pytest.hookimpl(wrapper=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> Generator[None]:
    """Start this early, since a conftest.py may load the kernel."""
    _start(early_config)
    try:
        return (yield)
    except pytest.fail.Exception as failure:
        raise pytest.UsageError(failure.msg) from None


def pytest_configure(config: pytest.Config) -> None:
    # A plugin that a conftest.py names is loaded too late for the hook above.
    _start(config)


def pytest_collect_directory(path: Path, parent: pytest.Collector) -> None:
    """Deeper kernels are found too late to be set up, so their tests could load any copy."""
    if _is_kernel(path) and path.resolve() not in _kernel_folders(parent.config):
        parent.config.stash.setdefault(_TOO_DEEP, []).append(path)


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    for root in config.stash.get(_TOO_DEEP, []):
        if any(item.path.is_relative_to(root) for item in items):
            error = KilnError(f"{root} is a kernel of its own; run `pytest {root}`", "usage")
            raise pytest.UsageError(message_of(error))


def _start(config: pytest.Config) -> None:
    if config.pluginmanager.has_plugin(_HOOKS) or not (roots := _kernel_folders(config)):
        return
    from kernel_kiln.testing.hooks import KernelHooks

    try:
        config.pluginmanager.register(KernelHooks(config, roots), _HOOKS)
    except KilnError as error:
        raise pytest.UsageError(message_of(error)) from None


def _kernel_folders(config: pytest.Config) -> list[Path]:
    here = config.invocation_params.dir
    named = [word.partition("::")[0] for word in config.known_args_namespace.file_or_dir]
    # The value of an option that a conftest.py has yet to declare looks like a path.
    named = [word for word in named if glob.glob(glob.escape(word), root_dir=here)]  # noqa: PTH207
    if not named and here == config.rootpath:
        for pattern in config.getini("testpaths"):
            named += sorted(glob.glob(pattern, root_dir=here, recursive=True))  # noqa: PTH207
    roots = []
    for path in [(here / word).resolve() for word in named or ["."]]:
        above = next(filter(_is_kernel, (path, *path.parents)), None)
        below = (tests.parent for tests in path.glob("[!.]*/test*"))
        roots += [above] if above else sorted(filter(_is_kernel, below))
    ignored = [(here / word).resolve() for word in config.known_args_namespace.ignore or ()]
    return [root for root in dict.fromkeys(roots) if root not in ignored]


def _is_kernel(folder: Path) -> bool:
    """Other tools have a build.toml too. A kernel's counts even when it has a mistake."""
    try:
        text = (folder / "build.toml").read_bytes()
    except OSError:
        return False
    return b"general" in text and any(word in text for word in (b"backends", b"[torch"))
