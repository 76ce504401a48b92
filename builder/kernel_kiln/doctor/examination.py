"""What the doctor found, for people and for programs."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from kernel_kiln import __version__
from kernel_kiln.toolchain.fixes import ToolchainError
from kernel_kiln.util import Diagnostic, KilnError, diagnostic_of, plural


@dataclass
class Examination:
    """The facts that the doctor has gathered, and the problems."""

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
            self.findings.append(Diagnostic(diagnostic_of(error).code, str(error), subject=check))

    def has_failed(self, check: str) -> bool:
        return any(finding.subject == check for finding in self.findings)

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
