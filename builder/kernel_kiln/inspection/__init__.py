"""`kiln inspect`: what the GPU kernels of a build use. Builds import only `history`."""
