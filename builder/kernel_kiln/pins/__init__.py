"""The pinned toolchains of the flake: locking and fetching."""
