"""Compile only some of a library's kernels, and catch every use of the others."""
