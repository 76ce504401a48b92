"""What the doctor found, for people and for programs."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from kernel_kiln import __version__
from kernel_kiln.toolchain.fixes import ToolchainError
from kernel_kiln.util.console import plural
from kernel_kiln.util.diagnostics import Diagnostic, KilnError


@dataclass
class Report:
    # The JSON's keys, and the same facts as labelled lines.
    facts: dict[str, Any] = field(default_factory=dict)
    lines: list[tuple[str, str]] = field(default_factory=list)
    findings: list[Diagnostic] = field(default_factory=list)

    def add(self, key: str, fact: Any, title: str, *lines: str) -> None:
        self.facts[key] = fact
        self.lines += [("" if n else title, line) for n, line in enumerate(lines or ["none"])]

    @contextmanager
    def checking(self, check: str) -> Iterator[None]:
        """Turn what would stop a build into a finding."""
        try:
            yield
        except ToolchainError as error:
            self.findings.append(error.diagnostic)
        except (KilnError, OSError) as error:
            self.findings.append(Diagnostic(check, str(error)))

    @property
    def verdict(self) -> str:
        if any(finding.is_error for finding in self.findings):
            return "fault"
        return "warning" if self.findings else "ok"

    def as_json(self) -> dict[str, Any]:
        findings = [
            {
                "check": finding.code,
                "severity": _severity(finding),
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
            lines += ["", f"{_severity(finding)}: {finding.message}"]
            if finding.command:
                lines.append(f"  run: {finding.command}")
            if finding.hint:
                lines.append(f"  {'or: ' if finding.command else ''}{finding.hint}")
        faults = sum(finding.is_error for finding in self.findings)
        counts = {"fault": faults, "warning": len(self.findings) - faults}
        words = [plural(count, word) for word, count in counts.items() if count]
        return "\n".join([*lines, "", f"verdict: {', '.join(words) or 'all is well'}"])

    def _worst_first(self) -> list[Diagnostic]:
        return sorted(self.findings, key=lambda finding: not finding.is_error)


def _severity(finding: Diagnostic) -> str:
    return "fault" if finding.is_error else "warning"
