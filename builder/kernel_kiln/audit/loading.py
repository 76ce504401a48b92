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
from kernel_kiln.audit.load_dependencies import obstacles, stale_imports, tree_of
from kernel_kiln.util.console import some_of
from kernel_kiln.variant.local_kernels import join_overrides, read_overrides
from kernel_kiln.variant.requirements import module_of

_SCRIPT = Path(__file__).with_name("load_script.py")
_NO_VARIANT = "FileNotFoundError: Cannot find a build variant"


def load(
    variant: Path, metadata: Mapping[str, Any], calls: Mapping[str, str], policy: Policy
) -> Iterator[Finding]:
    """`calls` says where the variant's Python uses each op."""
    must = policy.load == "always"
    # The Hub is asked only by those who say so.
    offline = os.environ.get("HF_HUB_OFFLINE") or "1"
    tree = tree_of(variant, metadata, policy.root)
    may_use_hub = offline.upper() not in ("1", "ON", "YES", "TRUE")
    for reason in obstacles(tree, metadata["backend"]["type"], may_use_hub=may_use_hub):
        yield Finding("load", "__init__.py", f"not loaded, since {reason}", is_fault=must)
        return
    siblings = [f"takes {d.repo_id} from {d.place}" for d in tree.local if d.is_sibling]
    for text in (*siblings, *tree.warnings):
        yield Finding("dependencies", "metadata.json", text, is_fault=False)
    framework = "tvm-ffi" if variant.name.startswith("tvm-ffi") else "torch"
    needs = [f"{n}={module_of(n)}" for n in (framework, "kernels", *metadata["python-depends"])]
    with tempfile.TemporaryDirectory(prefix="kiln-load-") as folder:
        # Alone in a folder, so that the loader judges its name and can choose no other.
        Path(folder, variant.name).symlink_to(variant.absolute())
        answer = Path(folder, "answer.json")
        places = {**read_overrides(os.environ), **tree.places, "kiln/audited": Path(folder)}
        result = subprocess.run(
            [sys.executable, "-BP", _SCRIPT, variant.absolute(), answer, *needs],
            env={**os.environ, "LOCAL_KERNELS": join_overrides(places), "HF_HUB_OFFLINE": offline},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            check=False,
        )
        found = json.loads(answer.read_text()) if answer.is_file() else {}
    for reason in stale_imports(tree, metadata["backend"]["type"], found.get("imported", ())):
        yield Finding("load", "__init__.py", f"not loaded, since {reason}", is_fault=must)
        return
    # The variant's own name was found to fit, so this is about a dependency.
    if found.get("error", "").startswith(_NO_VARIANT):
        found["unfit"] = f"a dependency does not fit: {found['error'].partition(': ')[2]}"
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
    for path, ops in found.get("ops", {}).items():
        place = path.removeprefix(f"{metadata['id']}.zip/")
        own = (f"{metadata['id']}::", found.get("prefix") or f"{Path(place).name.split('.')[0]}::")
        if foreign := [op for op in ops if not op.startswith(own)]:
            mend = "TORCH_LIBRARY_EXPAND(TORCH_EXTENSION_NAME, ...)"
            if place.endswith(".py"):
                mend = "add_op_namespace_prefix(...) from ._ops"
            text = f"defines {some_of(foreign)} in a fixed namespace; use {mend}"
            yield Finding("op names", place, text)
