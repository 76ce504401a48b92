# A shell with one row's tools. `built` is null for development, or else holds the kernels to test.
{
  toolbox,
  kernels,
  checkPackages,
}:
row: built:
let
  inherit (import ./util.nix)
    system
    needing
    optional
    shellQuote
    ;
  compilers = row.compilers (builtins.any (kernel: !kernel.noarch) kernels);
  dependencies = builtins.concatMap (kernel: kernel.pythonDepends row.backend) kernels;
  python = row.pythonWith (builtins.concatMap toolbox.packages.named dependencies ++ checkPackages);
  spec = {
    inherit built;
    inherit (row) name torchRequirement;
    inherit (python) sites;
    kernels = map (kernel: {
      inherit (kernel) folder repoId name;
      hasDependencies = builtins.any (backend: kernel.generalList "kernel-depends" backend != [ ]) kernel.backends;
    }) kernels;
  };
  variables = compilers.variables // {
    PATH = builtins.concatStringsSep ":" (map (prefix: "${prefix}/bin") ([ python ] ++ compilers.layers));
    CMAKE_GENERATOR = "Ninja";
  };
in
needing ([ python compilers ] ++ optional (built != null) built) (
  derivation (
    variables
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
      shellHook = ''
        KILN_HOST_LIBRARY_PATH=''${LD_LIBRARY_PATH-}
        unset LD_LIBRARY_PATH PYTHONHOME PYTHONPATH
        eval "$(${toolbox.base}/bin/python3 -B ${toolbox.scripts}/enter_shell.py ${shellQuote (builtins.toJSON spec)} "$KILN_HOST_LIBRARY_PATH")"
        unset KILN_HOST_LIBRARY_PATH
      '';
    }
  )
)
// {
  inherit variables;
}
