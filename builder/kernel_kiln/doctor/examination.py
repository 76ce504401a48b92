"""What the doctor found, for people and for programs."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from kernel_kiln import __version__
from kernel_kiln.backends.discover import check_settings
from kernel_kiln.project.model import Project
from kernel_kiln.settings import VARIABLES, Settings, read_settings
from kernel_kiln.toolchain.fixes import ToolchainError
from kernel_kiln.toolchain.probes import Probes
from kernel_kiln.toolchain.torch import Torch
from kernel_kiln.util import BuildState, Diagnostic, Digests, KilnError, diagnostic_of, plural


class Examination:
    """The facts that the doctor has gathered, and the problems."""

    def __init__(self, environment: Mapping[str, str], scratch: Path) -> None:
        # The JSON's keys, and the same facts as labelled lines.
        self.facts: dict[str, Any] = {}
        self.lines: list[tuple[str, str]] = []
        self.findings: list[Diagnostic] = []
        # What the later checks go by.
        self.environment = environment
        self.settings = self._valid_settings()
        self.probes = Probes(BuildState(scratch), Digests(None), self.settings.variables)
        self.project: Project | None = None
        self.torch: Torch | None = None

    def _valid_settings(self) -> Settings:
        """Report each bad setting, and go on without it."""
        kept: dict[str, str] = {}
        for name in filter(self.environment.__contains__, VARIABLES):
            with self.checking("settings"):
                check_settings(read_settings({**kept, name: self.environment[name]}))
                kept[name] = self.environment[name]
        return read_settings(kept)

    def add(self, key: str, fact: Any, title: str, *lines: str) -> None:
        self.facts[key] = fact
        self.lines += [("" if n else title, line) for n, line in enumerate(lines or ["none"])]

    def warn(self, code: str, cause: str, run: str | None = None, hint: str | None = None) -> None:
        self.findings.append(Diagnostic(code, cause, run, hint, is_error=False))

    @contextmanager
    def checking(self, check: str) -> Iterator[None]:
        """Turn what would stop a build into a finding."""
        try:
            yield
        except ToolchainError as error:
            self.findings.append(error.diagnostic)
        except (KilnError, OSError) as error:
            self.findings.append(Diagnostic(diagnostic_of(error).code, str(error), subject=check))

    @property
    def has_errors(self) -> bool:
        return any(finding.is_error for finding in self.findings)

    @property
    def verdict(self) -> str:
        if self.has_errors:
            return "fault"
        return "warning" if self.findings else "ok"

    def as_json(self) -> dict[str, Any]:
        findings = [
            {
                "check": finding.subject or finding.code,
                "code": finding.code,
                "severity": "fault" if finding.is_error else "warning",
                "cause": finding.message,
                "command": finding.command,
                "advice": finding.hint,
            }
            for finding in self._worst_first()
        ]
        head = {"kiln": __version__, "verdict": self.verdict}
        return {**head, **self.facts, "findings": findings}

    def as_text(self) -> str:
        width = max(len(title) for title, _ in self.lines)
        lines = [f"{title:{width}}  {line}" for title, line in self.lines]
        for finding in self._worst_first():
            lines += ["", finding._replace(subject="", command=None, hint=None).labelled()]
            if finding.command:
                lines.append(f"  run: {finding.command}")
            if finding.hint:
                lines.append(f"  {'or: ' if finding.command else ''}{finding.hint}")
        errors = sum(finding.is_error for finding in self.findings)
        counts = {"error": errors, "warning": len(self.findings) - errors}
        words = [plural(count, word) for word, count in counts.items() if count]
        return "\n".join([*lines, "", f"verdict: {', '.join(words) or 'all is well'}"])

    def _worst_first(self) -> list[Diagnostic]:
        return sorted(self.findings, key=lambda finding: not finding.is_error)
