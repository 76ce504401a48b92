"""Load a variant as its users will, in a process of its own."""

import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from kernel_kiln.audit import dispatcher
from kernel_kiln.audit.findings import Finding, Policy
from kernel_kiln.console import some_of

_SCRIPT = Path(__file__).with_name("load_script.py")


def load(
    variant: Path, metadata: Mapping[str, Any], calls: Mapping[str, str], policy: Policy
) -> Iterator[Finding]:
    """`calls` says where the variant's Python uses each op."""
    must = policy.load == "always"
    with tempfile.TemporaryDirectory(prefix="kiln-load-") as folder:
        # Alone in a folder, so that the loader judges its name and can choose no other.
        Path(folder, variant.name).symlink_to(variant.absolute())
        answer = Path(folder, "answer.json")
        others = os.environ.get("LOCAL_KERNELS", "").strip(":")
        local = ":".join(filter(None, [others, f"kiln/audited={folder}"]))
        result = subprocess.run(
            [sys.executable, "-BP", _SCRIPT, variant.absolute(), answer],
            env={**os.environ, "LOCAL_KERNELS": local},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            check=False,
        )
        found = json.loads(answer.read_text()) if answer.is_file() else {}
    if "unfit" in found:
        yield Finding("load", "__init__.py", f"not loaded, since {found['unfit']}", is_fault=must)
    elif result.returncode < 0 and (refusal := dispatcher.crash(result.stderr)):
        yield refusal
    elif result.returncode != 0 or not found:
        said = result.stderr.strip().splitlines()[-1:]
        ended = [signal.strsignal(-result.returncode) or ""] if result.returncode < 0 else []
        reason = found.get("error") or ": ".join([*ended, *said]) or "it ended the process"
        yield Finding("load", "__init__.py", f"get_kernel failed: {reason}")
    if "dispatcher" in found:
        asked = (found["dispatcher"], metadata["backend"]["type"], calls, policy.source_ops)
        yield from dispatcher.op_findings(*asked, strict=policy.strict)
    for place, ops in found.get("ops", {}).items():
        own = (f"{metadata['id']}::", found.get("prefix") or f"{Path(place).name.split('.')[0]}::")
        if foreign := [op for op in ops if not op.startswith(own)]:
            mend = "TORCH_LIBRARY_EXPAND(TORCH_EXTENSION_NAME, ...)"
            if place.endswith(".py"):
                mend = "add_op_namespace_prefix(...) from ._ops"
            text = f"defines {some_of(foreign)} in a fixed namespace; use {mend}"
            yield Finding("op names", place, text)
