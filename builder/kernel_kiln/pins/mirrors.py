"""Where pinned files come from: the user's conda, pip and git settings, and a lock's copy of them.

Nix's sandbox sees none of those settings, so a kernel's lock records the addresses in them.
"""

import ast
import os
import re
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any, TypedDict, cast

from kernel_kiln.pins.pip import pip_command
from kernel_kiln.util.process import capture

Mirrors = TypedDict(
    "Mirrors",
    {
        "conda-forge": str,
        # These five are pip's settings of the same names.
        "index-url": str,
        "extra-index-url": list[str],
        "find-links": list[str],
        "trusted-host": list[str],
        "no-index": bool,
        "torch-index": str,
        # For a repository that git's `insteadOf` redirects, where it leads.
        "git": dict[str, str],
        # For a wheel that only a local folder has, its file:// URL.
        "files": dict[str, str],
    },
    total=False,
)

PIP_LISTS = ("extra-index-url", "find-links", "trusted-host")
_TORCH_INDEX = "https://download.pytorch.org/whl"
# Each overrides those before it.
_CONDARC_FILES = (
    "/etc/conda/.condarc",
    "/etc/conda/condarc",
    "$CONDA_ROOT/.condarc",
    "$MAMBA_ROOT_PREFIX/.mambarc",
    "$XDG_CONFIG_HOME/conda/.condarc",
    "~/.config/conda/.condarc",
    "~/.config/conda/condarc",
    "~/.conda/.condarc",
    "~/.condarc",
    "~/.mambarc",
    "$CONDA_PREFIX/.condarc",
    "$CONDARC",
    "$MAMBARC",
)
_URL_CHARACTER = r"""[^\s"',\]]"""
_ALIAS = rf"""[ \t]*["']?(?P<alias>\w+://{_URL_CHARACTER}+?)"""
_END = rf"/?(?!{_URL_CHARACTER})"
# The ways in which a .condarc names a mirror. As in conda, an earlier one wins.
_ALIAS_PATTERNS = (
    rf"[-\[,]{_ALIAS}/conda-forge{_END}",  # An item of `channels` or `mirrored_channels`.
    rf"[ \t{{]conda-forge:{_ALIAS}{_END}",  # A key of `custom_channels`.
    rf"(?m)^\W?channel_alias:{_ALIAS}{_END}",
)


def torch_index(flavour: str, mirrors: Mirrors | None = None) -> str:
    index = os.environ.get("KILN_TORCH_INDEX") or (mirrors or {}).get("torch-index", _TORCH_INDEX)
    return f"{index.rstrip('/')}/{flavour}"


def conda_forge_mirror() -> str | None:
    """The channel's address in the user's conda settings, if they name one."""
    alias = None
    for name in _CONDARC_FILES:
        try:
            text = Path(os.path.expanduser(os.path.expandvars(name))).read_text(errors="replace")  # noqa: PTH111
        except OSError:
            # That includes a daemon's HOME, which its builders may not read.
            continue
        alias = _alias_in(os.path.expandvars(text)) or alias
    alias = os.environ.get("CONDA_CHANNEL_ALIAS") or alias
    return f"{alias.rstrip('/')}/conda-forge" if alias else None


def _alias_in(condarc: str) -> str | None:
    """Fetching runs on a bare Python, which has no YAML reader."""
    text = re.sub(r"(?m)(^|\s)#.*", "", condarc)
    for pattern in _ALIAS_PATTERNS:
        if match := re.search(pattern, text):
            return match["alias"].rstrip("}")
    return None


def pip_mirrors() -> Mirrors:
    """The indexes in the user's pip settings."""
    listed = dict(re.findall(r"(?m)^([^=\n]+)=(.*)", _pip_settings(tuple(os.environ.items()))))
    found: dict[str, Any] = {}
    for section in ("global", "install", "download", ":env:"):
        for key in ("index-url", "no-index", *PIP_LISTS):
            if text := ast.literal_eval(listed.get(f"{section}.{key}") or "None"):
                found[key] = text.split() if key in PIP_LISTS else text.strip()
    found["no-index"] = found.get("no-index", "").lower() in ("1", "on", "t", "true", "y", "yes")
    return without_blanks(found)


def without_blanks(settings: Mapping[str, Any]) -> Mirrors:
    return cast("Mirrors", {key: value for key, value in settings.items() if value})


@cache
def _pip_settings(environment: tuple[tuple[str, str], ...]) -> str:
    return capture([*pip_command(), "config", "list"], env=dict(environment), timeout=None)


def pip_variables(mirrors: Mapping[str, Any]) -> dict[str, str]:
    """Make pip use these indexes in place of the configured ones. A space is an empty list."""
    variables = {"PIP_NO_INDEX": "1" if mirrors.get("no-index") else "0"}
    if "index-url" in mirrors:
        variables["PIP_INDEX_URL"] = mirrors["index-url"]
    for key in PIP_LISTS:
        if key in mirrors or key != "trusted-host":
            variables[f"PIP_{key.upper().replace('-', '_')}"] = " ".join(mirrors.get(key, " "))
    return variables


def git_url(url: str) -> str:
    """Where the user's git settings redirect `url`, or else `url` itself."""
    return capture(["git", "ls-remote", "--get-url", url]).strip()


def without_credentials(url: str) -> str:
    """Drop a user and password, a conda token and a query. ssh's user name is no secret."""
    if not re.match(r"https?://", url):
        return re.sub(r"(://[^/:@]*):[^/]*@", r"\1@", url)
    url = re.sub(r"://[^/]*@", "://", url.partition("?")[0])
    return re.sub(r"(?<=[^/])/t/[^/]+", "", url, count=1)


def is_remote(location: str) -> bool:
    return location.startswith(("http://", "https://"))
