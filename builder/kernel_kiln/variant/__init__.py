"""The folder that `kernels` loads: its name, files, metadata and installation."""
