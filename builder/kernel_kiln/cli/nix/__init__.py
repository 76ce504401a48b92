"""The programs that the flake runs."""
