"""From a project and a toolchain to a linked library."""
