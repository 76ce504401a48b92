# The kernels at or below a folder, as project/discovery.py finds them.
root:
let
  inherit (import ./util.nix) isBuildOutput isHidden readText;
  inherit (builtins) any attrNames concatMap elem filter match;
  isSkipped = name: isHidden name || isBuildOutput name || elem name [ "benchmarks" "docs" "node_modules" "tests" ];
  below =
    prefix:
    let
      listing = builtins.readDir (root + "/${prefix}");
      folders = filter (name: listing.${name} == "directory" && !isSkipped name) (attrNames listing);
      # Other tools have a build.toml too.
      isKernel =
        any (name: match ".*-ext" name != null) folders
        || builtins.length (builtins.split "[[]general[]]" (readText (root + "/${prefix}build.toml"))) > 1;
    in
    if listing ? "build.toml" && isKernel then
      [ (builtins.substring 0 (builtins.stringLength prefix - 1) prefix) ]
    else
      concatMap (name: below "${prefix}${name}/") folders;
  found = below "";
in
# Without any, reading the folder's own build.toml gives the error.
if builtins.pathExists (root + "/build.toml") || found == [ ] then [ "." ] else found
