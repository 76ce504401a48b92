"""How many derivations Kiln's commands have Nix build at a time."""

import pytest

from kernel_kiln.cli.nix.jobs import job_options

DEFAULTS = "cores = 0\nmax-jobs = 1\n"


@pytest.mark.parametrize(
    ("settings", "sources", "gigabytes", "expected"),
    [
        (DEFAULTS, 465, 128, "--max-jobs 16 --cores 1"),
        (DEFAULTS, 3, 128, "--max-jobs 3 --cores 6"),
        (DEFAULTS, 465, 16, "--max-jobs 4 --cores 4"),
        (DEFAULTS, 465, 6, ""),
        ("cores = 4\nmax-jobs = 1\n", 465, 128, "--max-jobs 4 --cores 1"),
        ("cores = 0\nmax-jobs = 0\n", 465, 128, ""),
        ("cores = 0\nmax-jobs = 2\n", 465, 128, ""),
        ("", 465, 128, ""),
    ],
)
def test_the_cores_of_nixs_one_job_are_divided(settings, sources, gigabytes, expected):
    assert job_options(settings, sources, 16, gigabytes << 30) == expected.split()
