# The commit that a flake was built from, and whether its files differ from that commit's.
self:
let
  # Nix hides the commit of a flake with no lock file, and before 2.17 that of a dirty tree.
  # So Kiln's commands pass it in.
  revision = self.rev or self.dirtyRev or (builtins.getEnv "KILN_SOURCE_COMMIT");
  parts = builtins.match "([0-9a-f]{40,64})(-dirty)?" revision;
in
if parts == null then
  {
    commit = "0000000000000000000000000000000000000000";
    dirty = true;
  }
else
  {
    commit = builtins.head parts;
    dirty = builtins.elemAt parts 1 != null;
  }
