# A shell with one toolchain's tools. `built` is null for development, or else holds the kernels to test.
{ toolbox, kernels, checkPackagesOf, shellPackages }:
toolchain: built:
let
  inherit (import ./util.nix) platform system needing optional shellQuote;
  compilers = toolchain.compilers (builtins.any (kernel: !kernel.noarch) kernels);
  dependencies = builtins.concatMap (kernel: kernel.pythonDepends toolchain.backend) kernels;
  python = toolchain.pythonWith (builtins.concatMap toolchain.packages.named dependencies ++ checkPackagesOf toolchain);
  tools = map (package: package.bin or package) shellPackages;
  spec = {
    inherit built;
    inherit (toolchain) name torchRequirement borrowsTorch;
    inherit (python) sites;
    debianTriple = platform.debian_triple;
    kernels = map (kernel: {
      inherit (kernel) folder repoId name;
      hasDependencies = builtins.any (backend: kernel.generalList "kernel-depends" backend != [ ]) kernel.backends;
    }) kernels;
  };
  variables = compilers.variables // {
    PATH = builtins.concatStringsSep ":" (map (prefix: "${prefix}/bin") ([ python ] ++ compilers.layers ++ tools));
    CMAKE_GENERATOR = "Ninja";
  };
in
needing ([ python compilers ] ++ optional (built != null) built) (
  derivation (
    variables
    // {
      inherit system;
      name = "kiln-shell-${toolchain.name}";
      # `nix develop` needs bash as the builder, and named outputs.
      builder = "${toolbox.base}/bin/bash";
      args = [ "-c" ": > $out" ];
      outputs = [ "out" ];
      shellHook = ''
        kiln_host_libraries=''${LD_LIBRARY_PATH-}
        unset LD_LIBRARY_PATH PYTHONHOME PYTHONPATH
        # Without these variables tests would load the Hub's kernel, so then there is no shell.
        kiln_exports=$(${toolbox.base}/bin/python3 -Bs ${toolbox.scripts}/enter_shell.py ${shellQuote (builtins.toJSON spec)} "$kiln_host_libraries") || exit 1
        eval "$kiln_exports"
        unset kiln_exports kiln_host_libraries
      '';
    }
  )
)
// {
  inherit variables;
}
