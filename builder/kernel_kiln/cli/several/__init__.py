"""One command for all the kernels below a folder."""
