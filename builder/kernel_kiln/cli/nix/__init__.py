"""Both sides of the flake: `flake.py` runs Nix, and Nix runs the other modules."""
