"""The subcommands of `kiln`."""
