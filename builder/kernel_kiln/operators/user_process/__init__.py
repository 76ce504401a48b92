"""What `kernel_kiln.ops` runs in the user's own process. Workers and the scaffold use it too."""
