"""The pytest plugin. It has no entry point, so it runs only where it is asked for by name."""

PLUGIN = "kernel_kiln.testing.plugin"
ALLOW_HUB = "--kiln-allow-hub"
