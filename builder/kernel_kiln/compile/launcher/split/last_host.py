"""What a source's host half last was, kept for an edit that changes only device code."""

import json
import os
from typing import NamedTuple

from kernel_kiln.backends.cuda.host_text import Outline, Prediction, outline_of, predict
from kernel_kiln.compile.launcher.job import Job
from kernel_kiln.compile.launcher.split.entries import read_entry, write_entry
from kernel_kiln.cxx.preprocessed import pieces
from kernel_kiln.util import storage


class Parts(NamedTuple):
    """The texts of one whole run of the host half."""

    host_text: str
    stub: str
    module_id: str
    # The host compiler's output around an empty fatbin, and its warnings.
    assembly: str
    log: str


class LastHost:
    def __init__(self, job: Job, command: list[str]) -> None:
        self._job = job
        context = job.records.context
        key = storage.fingerprint([context["key"], bool(context["focus"]), command])
        self._path = job.records.state.host_halves / key[:32]

    def keep(self, preprocessed: str, parts: Parts) -> None:
        outline = outline_of(preprocessed, parts.host_text, self._own_files(preprocessed))
        texts = {"outline": json.dumps(outline), **parts._asdict()}
        files = {name: os.fsencode(text) for name, text in texts.items()}
        write_entry(self._path, files, compressed=False)

    def recall(self, preprocessed: str) -> tuple[Parts, Prediction] | None:
        entry = {name: os.fsdecode(content) for name, content in read_entry(self._path).items()}
        if entry.keys() != {"outline", *Parts._fields}:
            return None
        outline: Outline = json.loads(entry.pop("outline"))
        parts = Parts(**entry)
        prediction = predict(outline, parts.host_text, preprocessed, self._own_files(preprocessed))
        return (parts, prediction) if prediction else None

    def _own_files(self, preprocessed: str) -> set[str]:
        return self._job.records.existing_own_files({p.path for p in pieces(preprocessed)})
