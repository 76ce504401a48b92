# What Kiln's commands use for a kernel that has no flake.nix.
{ path }: import ./outputs.nix { root = /. + path; }
