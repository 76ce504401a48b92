"""How Nix is set up for this user: its daemon, its sandbox, and whom it trusts."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from kernel_kiln.doctor.examination import Examination
from kernel_kiln.doctor.surroundings import add_program
from kernel_kiln.pins.lockfile import PROJECT_LOCK, read_lock
from kernel_kiln.project.model import Project
from kernel_kiln.util import KilnError, Version
from kernel_kiln.util.process import capture

# The first that can download the toolchain by itself; see nix/source.nix.
_SELF_SUFFICIENT = Version(2, 24)
_NEW_COMMANDS = ("--extra-experimental-features", "nix-command")


def examine_nix(report: Examination) -> None:
    project, program = report.project, report.probes.which("nix")
    if not add_program(report, "nix", "Nix", program):
        report.warn("nix", f"{program} does not run, and releases need it", hint="reinstall Nix")
    elif program:
        try:
            report.facts["nix"] |= _setup(report, program)
        except (KilnError, ValueError) as error:
            report.warn("nix", f"Nix cannot read its settings: {error}", hint="correct nix.conf")
            return
        report.lines.append(("", _summary(report.facts["nix"])))
        if project and (project.root / "flake.nix").is_file():
            with report.checking("nix"):
                _check_downloads(report, project)


def _setup(report: Examination, program: Path) -> dict[str, Any]:
    environment = report.environment
    own = _settings(program, environment)
    store = own.get("store", "auto")
    state = Path(environment.get("NIX_STATE_DIR", "/nix/var/nix"))
    socket_folder = state / "daemon-socket"
    # As Nix chooses. Asking it would create a local store where there is none.
    is_daemon = store.startswith(("daemon", "unix:")) or (
        store == "auto" and not os.access(state, os.W_OK) and os.path.lexists(socket_folder)
    )
    trusted = _ask_daemon(report, program, socket_folder) if is_daemon else True
    sandbox = own["sandbox"]
    if is_daemon and not trusted:
        # Only the machine's nix.conf counts then.
        machine_only = {**environment, "NIX_USER_CONF_FILES": os.devnull, "NIX_CONFIG": ""}
        sandbox = _settings(program, machine_only)["sandbox"]
    return {
        "daemon": is_daemon,
        "sandbox": sandbox != "false",
        "trusted": trusted,
        "flakes": "flakes" in own.get("experimental-features", "").split(),
    }


def _settings(program: Path, environment: Mapping[str, str]) -> dict[str, str]:
    """Each version writes `show-config --json` in its own way, and the plain listing alike."""
    listing = capture([program, *_NEW_COMMANDS, "show-config"], env=environment)
    settings = dict(re.findall(r"(?m)^([\w-]+) = (.*)", listing))
    if "sandbox" not in settings:
        raise ValueError("`nix show-config` lists no sandbox setting")
    return settings


def _ask_daemon(report: Examination, program: Path, socket_folder: Path) -> bool | None:
    """Whether it trusts this user, or None if it does not say."""
    ping = [str(program), *_NEW_COMMANDS, "store", "ping"]
    try:
        answer = capture(ping, env=report.environment, stderr_too=True)
    except KilnError:
        if socket_folder.is_dir() and not os.access(socket_folder, os.X_OK):
            command = f'sudo usermod --append --groups {socket_folder.group()} "$USER"'
            cause = "only one group may use Nix's daemon; join it, and log in again"
        else:
            command, cause = "sudo systemctl start nix-daemon", "Nix's daemon does not answer"
        report.warn("nix", cause, command)
        return None
    trusted = re.search(r"Trusted: (\d)", answer)
    return trusted[1] == "1" if trusted else None


def _summary(nix: dict[str, Any]) -> str:
    trust = {True: " that trusts you", False: " that does not trust you", None: ""}[nix["trusted"]]
    daemon = f"a daemon{trust}" if nix["daemon"] else "no daemon"
    flakes = "on" if nix["flakes"] else "off, except for Kiln's commands"
    return f"{daemon}; sandbox {'on' if nix['sandbox'] else 'off'}; flakes {flakes}"


def _check_downloads(report: Examination, project: Project) -> None:
    nix = report.facts["nix"]
    if not nix["sandbox"]:
        return
    if nix["version"] and Version.leading(nix["version"]) < _SELF_SUFFICIENT:
        report.lines.append(("", "before Nix's own commands, this version needs `nix run .#fetch`"))
    elif "mirrors" not in read_lock(project.root / PROJECT_LOCK):
        cause = f"{PROJECT_LOCK} has no addresses, so `nix build` cannot download the toolchain"
        report.warn("nix", cause, "kiln lock")
