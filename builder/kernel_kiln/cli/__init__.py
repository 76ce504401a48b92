"""The commands, and the one place that prints errors."""
