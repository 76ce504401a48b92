"""What `kernel_kiln.workloads` runs in the user's own process. Workers use it too."""
