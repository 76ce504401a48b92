"""The files that `kiln init` and `kiln create-pyproject` write."""
