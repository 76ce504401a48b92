# One release variant of one kernel, built by the same `build_kernel` as on a laptop.
# Each source compiles in a derivation of its own, one more links, and the last one audits.
{ doGetKernelCheck }:
kernel: variant:
# Null, or the build of another variant, whose compiled device code this one's sources may reuse.
earlier:
let
  inherit (import ./util.nix) hasToolkit needing optional;
  inherit (kernel) toolbox;
  inherit (variant) toolchain backend;
  inherit (if toolchain == null then toolbox.packages else toolchain.packages) named;
  frameworkPackages = if kernel.framework == "tvm-ffi" then named "tvm-ffi" else [ ];
  python = if kernel.noarch then toolbox.cli else toolchain.buildPythonWith frameworkPackages;
  compilers =
    if kernel.noarch then
      {
        layers = [ ];
        variables = { };
        portableRuntime = null;
      }
    else
      toolchain.compilers (hasToolkit backend);
  headers = builtins.filter (library: library != null) (
    map (name: toolbox.headers name (kernel.declaresLibrary name)) variant.depends
  );
  title = "${kernel.name}-${variant.name}";
  run =
    outputs: script: suffix: spec:
    toolbox.runWithOutputs outputs toolbox.base script "${title}${suffix}" (
      spec
      // {
        inherit (kernel) noarch place;
        inherit (compilers) variables portableRuntime;
        inherit (python) sites;
        inherit backend;
        borrowedFor = if !kernel.noarch && toolchain.borrowsTorch then toolchain.cudaVersion else null;
        lock = toolbox.headerLock;
        headers = map (library: { inherit (library) narSha256 tree; }) headers;
        prefixes = [ python ] ++ compilers.layers ++ [ toolbox.base ];
      }
    );
  # Nix limits the characters of a name, and its length.
  storeName =
    file:
    builtins.substring 0 50 (
      builtins.concatStringsSep "" (builtins.filter builtins.isString (builtins.split "[^a-zA-Z0-9._-]" (baseNameOf file)))
    );
  # Device code is an output of its own, because an object's record refers to its Torch.
  objects = builtins.mapAttrs (
    file: source:
    run ([ "out" ] ++ optional source.isDeviceCode "deviceCode") "build_source" "-source-${storeName file}" (
      source // { earlierDeviceCode = earlier.objects.${file}.deviceCode or null; }
    )
  ) (kernel.sourcesFor backend);
  built = run [ "out" ] "build_variant" "-unaudited" {
    inherit (kernel) source;
    inherit (variant) name;
    objects = builtins.attrValues objects;
  };

  # The kernels that this one depends on are on the Hub, which a build cannot reach.
  loads = doGetKernelCheck && toolchain != null && kernel.generalList "kernel-depends" backend == [ ];
  packages = builtins.concatMap named (kernel.pythonDepends backend);
  # Even without loading, the audit needs Torch's headers, to tell which release added each function.
  auditor = if kernel.noarch && !loads then toolbox.cli else toolchain.auditPythonWith (if loads then packages else frameworkPackages);
  loader = if loads then toolchain.pythonWith packages else auditor;
in
needing ([ python compilers auditor loader ] ++ headers) (
  toolbox.runWith auditor "audit_variant" title {
    inherit built loads loader;
    source = "${kernel.source}/${kernel.place}";
    inherit (variant) name;
    inherit (compilers) variables;
  }
  // {
    inherit objects;
  }
)
