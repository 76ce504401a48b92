"""What `kiln ops check` runs in the worker process. The parent calls it by name only."""
