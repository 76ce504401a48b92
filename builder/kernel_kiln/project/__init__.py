"""`build.toml` of every edition, and the files that it names."""
