"""The process that ccache starts in place of the compiler, and whose results it keeps."""

import os
import sys
from pathlib import Path

from kernel_kiln.compile.launcher.cache import RECEIPT, REQUEST_VARIABLE
from kernel_kiln.compile.launcher.compiler import full_command
from kernel_kiln.compile.launcher.job import Job, Request
from kernel_kiln.compile.launcher.pipeline import BELOW_CACHE, run_stages
from kernel_kiln.compile.records import Records
from kernel_kiln.cxx.depfiles import read_depfile, write_depfile
from kernel_kiln.util import process, storage


def compile_for_ccache(folder: Path) -> int:
    mailbox = Path(os.environ[REQUEST_VARIABLE])
    message = storage.load(mailbox)
    source, command, target, is_edit = message["job"]
    records = Records.of_folder(folder)
    job = Job(records, source, command, Path(target), is_edit, shows_commands=False)
    request = Request(*message["request"])
    if message["prefix"]:
        result = job.run(full_command(job, [*message["prefix"], *request.command]))
    else:
        result = run_stages(job, BELOW_CACHE, request)

    # ccache takes anything on standard output for an error.
    sys.stderr.write(result.output)
    if result.status == 0:
        inputs = job.read_inputs()
        result = result._replace(inputs_changed=not inputs.are_unchanged_since(records, job.mark))
        # ccache would stop at a file that only `#line` names.
        listed = read_depfile(job.depfile)
        write_depfile(job.depfile, [path for path in listed if (job.root / path).exists()])
        sys.stderr.write(f"{RECEIPT}{inputs.fingerprint}\n")
        records.digests.save()
    storage.save(mailbox, {"reply": result._replace(output="")._asdict()})
    # ccache keeps nothing of a compiler that fails.
    return 1 if result.inputs_changed else process.shell_status(result.status)
