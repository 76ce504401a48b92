"""What a variant holds: the package, `_ops.py`, the library and `metadata.json`."""

import base64
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from string import Template
from typing import TYPE_CHECKING, TypeAlias, cast

from kernel_kiln import __version__
from kernel_kiln.plan.frameworks import Framework
from kernel_kiln.project.data import DataFile, sha256_of
from kernel_kiln.project.files import Package
from kernel_kiln.project.model import Project
from kernel_kiln.settings import Settings
from kernel_kiln.util import focus, resources, storage
from kernel_kiln.variant.linked import Linked
from kernel_kiln.variant.metadata import BackendInfo, Digest, KilnInfo, Metadata
from kernel_kiln.variant.provenance import git_source, provenance
from kernel_kiln.variant.sources import Compiled, python_sources

if TYPE_CHECKING:
    from kernel_kiln.variant.archive import Archive

METADATA_FORMAT = 1
# A path is a library, which only the build itself writes.
Content: TypeAlias = "bytes | Path | DataFile | Archive"


@dataclass(frozen=True)
class Variant:
    """All that a variant's folder will hold. Its metadata gets the digest as it is written."""

    name: str
    backend: str
    metadata: Metadata
    files: Mapping[str, Content]


@dataclass(frozen=True)
class Draft:
    """A variant before it has an id. `package` is a snapshot, so later edits do not reach it."""

    project: Project
    settings: Settings
    name: str
    backend: str
    archs: Sequence[str]
    package: Package
    # None for a kernel with no library.
    framework: Framework | None = None

    def id_for(self, library_hash: str = "") -> str:
        """`library_hash` covers all inputs of the library."""
        package = {path: sha256_of(data) for path, data in self.package.items()}
        inputs = [self.name, self._metadata(), package, self._ops_template(), library_hash]
        if self.framework:
            inputs.append(self.framework.library_suffix)
        return f"_{self.project.python_name}_{self.backend}_{storage.fingerprint(inputs)[:16]}"

    def finish(
        self, variant_id: str, linked: Linked | None = None, compiled: Compiled | None = None
    ) -> Variant:
        files: dict[str, bytes | Path | DataFile] = dict(self.package)
        suffix = self.framework.library_suffix if self.framework else ""
        if template := self._ops_template():
            values = {"id": variant_id, "backend": self.backend, "library_suffix": suffix}
            values["focus_log"] = focus.LOG_VARIABLE
            text = Template(template).substitute(values)
            files["_ops.py"] = ((linked.before_loading() if linked else "") + text).encode()
        if linked:
            files[f"{variant_id}{suffix}"] = linked.library
            files |= {path.name: path for path in linked.bundled}
        contents: Mapping[str, Content] = files
        if self._is_zipped:
            from kernel_kiln.variant.archive import zipped

            contents = zipped(files, variant_id)
        metadata = Metadata(id=variant_id) | self._metadata()
        sources = python_sources(self.project, self.package)
        if compiled:
            sources["compiled"] = compiled
        # Not part of the id: a header that nothing includes does not change the kernel.
        metadata["kiln"]["sources"] = sources
        if linked:
            metadata["kiln"]["sources_with_id"] = linked.sources_with_id
        # Not part of the id: a new commit of the same files is the same kernel.
        if self.settings.release and (source := git_source(self.project.root)):
            metadata["provenance"] = provenance(source)
        return Variant(self.name, self.backend, metadata, contents)

    @property
    def _is_zipped(self) -> bool:
        return self.settings.release and self.project.build_layout == "zip"

    def _ops_template(self) -> str:
        name = self.framework.name if self.framework else self.project.framework
        path = resources.TEMPLATES / "variant" / f"_ops.{name}.py.in"
        if self.project.framework == "mlx-noarch":
            return ""
        paths = [path.with_name("_ops.focus.py.in"), path] if self.settings.focus else [path]
        return "".join(each.read_text() for each in paths)

    def _metadata(self) -> Metadata:
        """The keys are written in the order in which they are set."""
        project, backend = self.project, self.backend
        metadata = Metadata(name=project.name, version=project.version, license=project.license)
        metadata.update(cast(Metadata, project.urls))
        oldest_loader = "0.17.0" if project.kernel_depends[backend] else "0.14.0"
        if self._is_zipped:
            metadata["build-layout"], oldest_loader = "zip", "0.19.0"
        metadata["kernels-minver"] = oldest_loader
        metadata["python-depends"] = list(dict.fromkeys(project.python_depends[backend]))
        metadata["kernel-depends"] = list(project.kernel_depends[backend])
        metadata["backend"] = BackendInfo(type=backend)
        if self.archs:
            metadata["backend"]["archs"] = list(self.archs)
        metadata["kiln"] = KilnInfo(
            format=METADATA_FORMAT,
            version=__version__,
            release=self.settings.release,
            profile="optimised" if project.noarch else self.settings.profile,
        )
        if self.settings.focus:
            metadata["kiln"]["focused"] = True
        return metadata


def metadata_json(variant: Variant, sha256_by_path: Mapping[str, str]) -> bytes:
    digest = Digest(algorithm="sha256", files={})
    for path, sha256 in sorted(sha256_by_path.items()):
        digest["files"][path] = base64.b64encode(bytes.fromhex(sha256)).decode()
    return json.dumps(variant.metadata | Metadata(digest=digest), indent=2).encode() + b"\n"
