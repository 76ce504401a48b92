# A shell with one row's tools. `built` is null for development, or else holds the kernels to test.
{ toolbox, kernels }:
row: built:
let
  inherit (import ./util.nix)
    system
    needing
    optional
    shellQuote
    ;
  compilers = row.compilers (builtins.any (kernel: !kernel.noarch) kernels);
  spec = {
    inherit built;
    inherit (row) name torchRequirement;
    inherit (row.python) sites;
    kernels = map (kernel: { inherit (kernel) folder repoId name; }) kernels;
  };
in
needing ([ row.python compilers ] ++ optional (built != null) built) (
  derivation (
    compilers.variables
    // {
      inherit system;
      name = "kiln-shell-${row.name}";
      # `nix develop` needs bash as the builder, and named outputs.
      builder = "${toolbox.base}/bin/bash";
      args = [
        "-c"
        ": > $out"
      ];
      outputs = [ "out" ];
      PATH = builtins.concatStringsSep ":" ([ "${row.python}/bin" ] ++ compilers.path);
      CMAKE_GENERATOR = "Ninja";
      shellHook = ''
        unset LD_LIBRARY_PATH PYTHONHOME PYTHONPATH
        eval "$(${toolbox.base}/bin/python3 -B ${toolbox.scripts}/enter_shell.py ${shellQuote (builtins.toJSON spec)})"
      '';
    }
  )
)
