"""Load a variant as its users will, in a process of its own."""

import json
import os
import signal
import tempfile
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from kernel_kiln.audit import dispatcher
from kernel_kiln.audit.findings import Policy
from kernel_kiln.audit.layers import layer_findings
from kernel_kiln.audit.stand_ins import StandIns
from kernel_kiln.project.model import Project
from kernel_kiln.project.reader import read_project
from kernel_kiln.util import Diagnostic, KilnError, process, some_of, storage
from kernel_kiln.variant.dependencies import Tree
from kernel_kiln.variant.local_kernels import join_overrides, key_of, read_overrides
from kernel_kiln.variant.metadata import METADATA_FILE, Metadata
from kernel_kiln.variant.requirements import module_of, unmet_requirements
from kernel_kiln.variant.sources import changes

_SCRIPT = Path(__file__).with_name("load_script.py")
_NO_VARIANT = "FileNotFoundError: Cannot find a build variant"


def load(
    variant: Path, metadata: Metadata, calls: Mapping[str, str], policy: Policy
) -> Iterator[Diagnostic]:
    """`calls` says where the variant's Python uses each op."""
    backend = metadata["backend"]["type"]
    # The Hub is contacted only if the user sets HF_HUB_OFFLINE=0.
    offline = os.environ.get("HF_HUB_OFFLINE") or "1"
    may_use_hub = offline.upper() not in ("1", "ON", "YES", "TRUE")
    tree = _tree_of(variant, metadata, policy.root)
    if reason := next(_obstacles(tree, backend, may_use_hub=may_use_hub), None):
        yield _not_loaded(reason, policy)
        return
    siblings = [f"takes {d.repo_id} from {d.place}" for d in tree.local if d.is_sibling]
    for text in (*siblings, *tree.warnings):
        yield Diagnostic("dependencies", text, is_error=False, place=METADATA_FILE)
    stand_ins = StandIns(variant)
    try:
        child, answer = _run_script(
            variant, metadata, tree.places, offline, policy, stand_ins.paths
        )
    except KilnError as error:
        if error.diagnostic.code != "tool-timeout":
            raise
        message = f"loading did not end in {policy.load_timeout:g} s, so Kiln stopped it"
        hint = "move slow or blocking work out of the import, into a function"
        yield Diagnostic("load", message, hint=hint, place="__init__.py")
        return
    if reason := next(_stale_imports(tree, backend, answer.get("imported", ())), None):
        yield _not_loaded(reason, policy)
        return
    if "skipped" in answer:
        yield _not_loaded(answer["skipped"], policy)
    elif answer.get("error", "").startswith(_NO_VARIANT):
        # The script has checked the variant's own name, so this is about a dependency.
        reason = answer["error"].partition(": ")[2]
        yield _not_loaded(f"a dependency does not fit: {reason}", policy)
    elif child.status != 0 or not answer:
        yield _failure(child, answer)
    if "dispatcher" in answer:
        yield from dispatcher.op_findings(answer["dispatcher"], backend, calls, policy)
    yield from _fixed_namespaces(answer, metadata["id"])
    yield from stand_ins.findings(answer.get("stand_ins", {}))
    yield from layer_findings(answer.get("layers", {}), policy)


def _run_script(
    variant: Path,
    metadata: Metadata,
    local: Mapping[str, Path],
    offline: str,
    policy: Policy,
    modules: Collection[str],
) -> tuple[process.Finished, dict[str, Any]]:
    framework = "tvm-ffi" if variant.name.startswith("tvm-ffi") else "torch"
    needs = [f"{n}={module_of(n)}" for n in (framework, "kernels", *metadata["python-depends"])]
    with tempfile.TemporaryDirectory(prefix="kiln-load-") as folder:
        # Alone in a folder, so that the loader checks its name and can choose no other.
        Path(folder, variant.name).symlink_to(variant.absolute())
        answer_file = Path(folder, "answer.json")
        answer_file.with_name("modules.json").write_text(json.dumps(list(modules)))
        places = {**read_overrides(os.environ), **local, "kiln/audited": Path(folder)}
        env = {**os.environ, "LOCAL_KERNELS": join_overrides(places), "HF_HUB_OFFLINE": offline}
        command: process.Command = [policy.python, "-BP", _SCRIPT, variant.absolute(), answer_file]
        child = process.run([*command, *needs], env=env, timeout=policy.load_timeout)
        return child, storage.load(answer_file) or {}


def _not_loaded(reason: str, policy: Policy) -> Diagnostic:
    message = f"not loaded, since {reason}"
    return Diagnostic("load", message, is_error=policy.load == "always", place="__init__.py")


def _failure(child: process.Finished, answer: Mapping[str, Any]) -> Diagnostic:
    last_words = child.stderr.strip().splitlines()[-1:]
    if child.status < 0:
        if diagnostic := dispatcher.crash(child.stderr):
            return diagnostic
        last_words.insert(0, signal.strsignal(-child.status) or "")
    reason = answer.get("error") or ": ".join(last_words) or "it ended the process"
    return Diagnostic("load", f"get_kernel failed: {reason}", place="__init__.py")


def _fixed_namespaces(answer: Mapping[str, Any], variant_id: str) -> Iterator[Diagnostic]:
    for path, ops in answer.get("ops", {}).items():
        place = path.removeprefix(f"{variant_id}.zip/")
        own = (f"{variant_id}::", answer.get("prefix") or f"{Path(place).name.split('.')[0]}::")
        if foreign := [op for op in ops if not op.startswith(own)]:
            message = f"defines {some_of(foreign)} in a fixed namespace"
            hint = "use TORCH_LIBRARY_EXPAND(TORCH_EXTENSION_NAME, ...)"
            if place.endswith(".py"):
                hint = "use add_op_namespace_prefix(...) from ._ops"
            yield Diagnostic("op-names", message, hint=hint, place=place)


def _tree_of(variant: Path, metadata: Metadata, root: Path | None) -> Tree:
    """Without a `root`, the project is the one that holds the variant's folder, if any does."""
    tree = Tree(metadata["backend"]["type"], read_overrides(os.environ))
    if entries := metadata.get("kernel-depends"):
        candidates = [root] if root else variant.absolute().parents[:2]
        found = [each for each in candidates if (each / "build.toml").is_file()]
        project = read_project(found[0], has_sources=False) if found else None
        name = key_of(project) if project else metadata["name"]
        tree.add(entries, [name], [project.root] if project else [])
    return tree


def _obstacles(tree: Tree, backend: str, *, may_use_hub: bool) -> Iterator[str]:
    """Each reason why loading would fail for a dependency, and not for the variant itself."""
    yield from tree.errors
    if not may_use_hub:
        for repo_id, wanted_by in tree.missing.items():
            yield (
                f"{wanted_by} depends on {repo_id}, which is not here; add {repo_id}=PATH to "
                "LOCAL_KERNELS, or set HF_HUB_OFFLINE=0 to take it from the Hub"
            )
    for dependency in tree.local:
        project, builds = dependency.project, dependency.builds(backend)
        if project and all(_is_stale(project, build) for build in builds):
            lacking = f"fresh {backend}" if builds else backend
            yield (
                f"its dependency {dependency.repo_id} has no {lacking} variant; "
                f"run `python setup.py build_kernel` in {project.root}"
            )
        yield from filter(None, map(unmet_requirements, builds))


def _stale_imports(tree: Tree, backend: str, imported: Collection[str]) -> Iterator[str]:
    """The loader may prefer a dependency's stale variant to its fresh one."""
    for dependency in tree.local:
        taken = [build for build in dependency.builds(backend) if build.get("id") in imported]
        if (project := dependency.project) and taken and all(_is_stale(project, b) for b in taken):
            yield (
                f"get_kernel takes a stale variant of its dependency {dependency.repo_id}; "
                f"run `python setup.py build_kernel` in {project.root}, or remove that variant"
            )


def _is_stale(project: Project, metadata: Metadata) -> bool:
    # Other builders leave no record of the sources.
    with suppress(KeyError, TypeError):
        return any(changes(project, metadata["kiln"]["sources"]))
    return False
