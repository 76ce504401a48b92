"""Serve Torch's umbrella headers with only the parts that a source mentions."""
