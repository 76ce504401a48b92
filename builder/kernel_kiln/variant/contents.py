"""What a variant holds: the package, `_ops.py`, the library and `metadata.json`."""

import base64
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from string import Template
from typing import TYPE_CHECKING, Any, TypeAlias

from kernel_kiln import __version__
from kernel_kiln.plan.frameworks import Framework
from kernel_kiln.project.data import DataFile, sha256_of
from kernel_kiln.project.files import Package
from kernel_kiln.project.model import Project
from kernel_kiln.settings import Settings
from kernel_kiln.util import resources, storage
from kernel_kiln.variant.provenance import git_source, provenance
from kernel_kiln.variant.sources import Compiled, python_sources

if TYPE_CHECKING:
    from kernel_kiln.variant.archive import Archive

METADATA_FORMAT = 1
# A path is the library, which only the build itself writes.
Content: TypeAlias = "bytes | Path | DataFile | Archive"


@dataclass(frozen=True)
class Variant:
    name: str
    backend: str
    metadata: Mapping[str, Any]
    files: Mapping[str, Content]


@dataclass(frozen=True)
class Draft:
    """A variant before it has an id. The package is held as hashed, so no edit can slip in."""

    project: Project
    settings: Settings
    name: str
    backend: str
    archs: Sequence[str]
    package: Package
    # None for a kernel with no library.
    framework: Framework | None = None

    def id_for(self, library_shape: str = "") -> str:
        package = {path: sha256_of(data) for path, data in self.package.items()}
        shape = [self.name, self._metadata(), package, self._ops_template(), library_shape]
        shape += [self.framework.library_suffix] if self.framework else []
        return f"_{self.project.python_name}_{self.backend}_{storage.fingerprint(shape)[:16]}"

    def finish(
        self, variant_id: str, library: Path | None = None, compiled: Compiled | None = None
    ) -> Variant:
        files: dict[str, bytes | Path | DataFile] = dict(self.package)
        suffix = self.framework.library_suffix if self.framework else ""
        if template := self._ops_template():
            values = {"id": variant_id, "backend": self.backend, "library_suffix": suffix}
            files["_ops.py"] = Template(template).substitute(values).encode()
        if library:
            files[f"{variant_id}{suffix}"] = library
        contents: Mapping[str, Content] = files
        if self._is_zipped:
            from kernel_kiln.variant.archive import zipped

            contents = zipped(files, variant_id)
        metadata: dict[str, Any] = {"id": variant_id, **self._metadata()}
        sources = python_sources(self.project, self.package)
        if compiled:
            sources["compiled"] = compiled
        # Not part of the id: a header that nothing includes makes no other kernel.
        metadata["kiln"]["sources"] = sources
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
        return path.read_text() if self.project.framework != "mlx-noarch" else ""

    def _metadata(self) -> dict[str, Any]:
        project = self.project
        kernel_depends = list(project.kernel_depends[self.backend])
        loader = "0.19.0" if self._is_zipped else "0.17.0" if kernel_depends else "0.14.0"
        return {
            "name": project.name,
            "version": project.version,
            "license": project.license,
            **project.urls,
            **({"build-layout": "zip"} if self._is_zipped else {}),
            "kernels-minver": loader,
            "python-depends": list(dict.fromkeys(project.python_depends[self.backend])),
            "kernel-depends": kernel_depends,
            "backend": {
                "type": self.backend,
                **({"archs": list(self.archs)} if self.archs else {}),
            },
            "kiln": {
                "format": METADATA_FORMAT,
                "version": __version__,
                "release": self.settings.release,
                "profile": "optimised" if project.noarch else self.settings.profile,
            },
        }


def metadata_json(variant: Variant, sha256_by_path: Mapping[str, str]) -> bytes:
    files = {
        path: base64.b64encode(bytes.fromhex(digest)).decode()
        for path, digest in sorted(sha256_by_path.items())
    }
    metadata = {**variant.metadata, "digest": {"algorithm": "sha256", "files": files}}
    return json.dumps(metadata, indent=2).encode() + b"\n"
