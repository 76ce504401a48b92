"""Trials: calls whose inputs Kiln derives from a workload or a sample, to find everyday bugs."""
