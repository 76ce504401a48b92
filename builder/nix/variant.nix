# One release variant of one kernel, built by the same `build_kernel` as on a laptop.
{ toolbox, doGetKernelCheck }:
kernel: variant:
let
  inherit (import ./util.nix) needing;
  inherit (variant) row;
  python = if kernel.noarch then toolbox.cli else row.python;
  compilers =
    if kernel.noarch then
      {
        path = [ ];
        variables = { };
        manifest = [ ];
      }
    else
      row.compilers (variant.backend == "cuda");
in
needing [ python compilers ] (
  toolbox.runScript "build_variant" "${kernel.name}-${variant.name}" {
    inherit (kernel) source noarch;
    inherit (variant) name backend;
    inherit (compilers) variables;
    path = [ "${python}/bin" ] ++ compilers.path ++ [ "${toolbox.base}/bin" ];
    loadCheck = doGetKernelCheck && !kernel.noarch;
  }
)
