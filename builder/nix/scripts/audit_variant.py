"""Copy a variant to the output, if it passes every audit."""

import os
import shutil
from pathlib import Path

from derivation import copy_writable, out, spec
from kernel_kiln.audit.dispatcher import names_in_sources
from kernel_kiln.audit.findings import Policy
from kernel_kiln.audit.run import audit
from kernel_kiln.cli.reporting import reported
from kernel_kiln.project.reader import read_project
from kernel_kiln.util import say

if __name__ == "__main__":
    variant = spec()
    folder = Path(variant["name"]).absolute()
    copy_writable(variant["built"], folder)
    os.environ.update(variant["variables"], HOME=str(Path.cwd()), HF_HUB_OFFLINE="1")
    if not variant["loads"]:
        say(f"{folder.name} is not loaded in this build")
    with reported():
        ops = names_in_sources(read_project(Path(variant["source"])))
        python = Path(variant["loader"], "bin/python")
        policy = Policy(
            load="always" if variant["loads"] else "never", source_ops=ops, python=python
        )
        audit([folder], policy).enforce()
    shutil.copytree(variant["built"], out())
