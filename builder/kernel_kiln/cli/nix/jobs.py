"""Choose how many derivations Nix builds at a time.

Each source is a derivation, and Nix's default of one at a time would leave most cores idle.
"""

import math
import re

# Derivations cannot share a memory budget, so each is assumed to be a heavy CUDA source.
_BYTES_PER_JOB = 4 << 30


def job_options(nix_settings: str, sources: int, cores: int, memory: int | None) -> list[str]:
    """Divide the cores of Nix's one job among several. Any other `max-jobs` is the user's."""
    settings = dict(re.findall(r"(?m)^(max-jobs|cores) = (\d+)$", nix_settings))
    if settings.get("max-jobs") != "1":
        return []
    # Nix says 0 for every core.
    cores = min(cores, int(settings.get("cores", 0)) or cores)
    jobs = min(sources, cores)
    if memory is not None:
        jobs = min(jobs, memory // _BYTES_PER_JOB)
    if jobs < 2:
        return []
    return ["--max-jobs", str(jobs), "--cores", str(math.ceil(cores / jobs))]
