"""What runs in the worker process, with Torch. The parent calls it by name only."""
