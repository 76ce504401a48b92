"""Variants as wheels, for pip and for a package index."""
