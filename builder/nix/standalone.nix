# What Kiln's commands use for a kernel that has no flake.nix, or one that names kernel-builder.
# The latter is read as a plain file, with Kiln for its input, so that nothing is fetched or locked.
# `checkout` is JSON; see repository.nix.
{ path, checkout }:
let
  root = /. + path;
  file = root + "/flake.nix";
  flake = import file;
  generate = import ./gen-kernel-flake-outputs.nix (builtins.fromJSON checkout);
  kiln.lib = {
    genKernelFlakeOutputs = generate;
    genFlakeOutputs = arguments: generate (removeAttrs arguments [ "rev" ]);
  };
  inputs = builtins.attrNames (removeAttrs (builtins.functionArgs flake.outputs // flake.inputs) [ "self" ]);
  plain = generate { path = root; };
in
if !builtins.pathExists file then
  plain
else if builtins.length inputs == 1 then
  flake.outputs {
    self = { };
    ${builtins.head inputs} = kiln;
  }
else
  builtins.trace "kiln: warning: [flake-setting] flake.nix has inputs beside kernel-builder, so its settings are not used; put Kiln's URL there" plain
