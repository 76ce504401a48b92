"""The warm process, which imports Torch once and forks for each run. Both sides read this file."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

# No preloaded package reads these while it is imported.
_HARMLESS = ("LOCAL_KERNELS", "KILN_", "_KILN_", "PYTEST_", "COV_CORE_", "COVERAGE_")

Variables = dict[str, str]


class Preload(NamedTuple):
    """The first message to the warm process."""

    packages: list[str]
    # For some of them, the variables that the tests will have set when they import it.
    variables: dict[str, Variables]


class Ready(NamedTuple):
    """Its answer: what it has imported, and what was installed at the time."""

    files: dict[str, str]
    search_path: list[str]
    installed: dict[str, str]


class Request(NamedTuple):
    """Call this in a fresh fork, and pickle its result. None in its place stops the fork."""

    function: Callable[[], object]
    environment: Variables
    # Whether it is the user's code, which must not be able to tell that anything was preloaded.
    is_users: bool
    # Where to run it, if not where the warm process started.
    folder: Path | None = None


class Returned(NamedTuple):
    value: object


class Debugging(NamedTuple):
    """The fork has entered a debugger."""


class Unfit(NamedTuple):
    """A plain start of Python would have imported something else, or under other variables."""

    reason: str
    # For the next warm process. Empty if this one failed, and None if another would do no better.
    variables: dict[str, Variables] | None = None


class Ended(NamedTuple):
    """The last message about each request."""

    status: int


def significant(environment: Mapping[str, str]) -> Variables:
    return {name: value for name, value in environment.items() if not name.startswith(_HARMLESS)}
