# `nix run .#fetch` must work before any tool is there, so Nix's built-in profile builder makes it:
# links to Kiln's source, and one named manifest.nix to the list of what to fetch.
manifests:
let
  inherit (import ./util.nix) kilnSource;
  links = derivation {
    name = "kiln-fetch";
    system = "builtin";
    builder = "builtin:buildenv";
    manifest = builtins.toFile "manifests.json" (builtins.toJSON manifests);
    # Active, its priority, the number of outputs, and the one output.
    derivations = "true 0 1 ${kilnSource}";
  };
in
{
  type = "app";
  program = "${links}/builder/nix/fetch";
}
