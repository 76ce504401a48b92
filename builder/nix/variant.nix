# One release variant of one kernel, built by the same `build_kernel` as on a laptop.
# Each section compiles in a derivation of its own, and the last one links.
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
  run =
    script: suffix: spec:
    toolbox.runScript script "${kernel.name}-${variant.name}${suffix}" (
      spec
      // {
        inherit (kernel) noarch;
        inherit (variant) backend;
        inherit (compilers) variables;
        path = [ "${python}/bin" ] ++ compilers.path ++ [ "${toolbox.base}/bin" ];
      }
    );
  storeName =
    title:
    builtins.concatStringsSep "" (builtins.filter builtins.isString (builtins.split "[^a-zA-Z0-9._-]" title));
in
needing [ python compilers ] (
  run "build_variant" "" {
    inherit (kernel) source;
    inherit (variant) name;
    sections = map (section: run "build_section" "-section-${storeName section.title}" section) (
      kernel.sectionsFor variant.backend
    );
    loadCheck = doGetKernelCheck && !kernel.noarch;
  }
)
