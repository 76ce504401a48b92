# Which variants a kernel has among `toolchains`, which come newest first. Each build checks that
# it agrees with Kiln on the variant's name.
{ toolchains, tvmFfiVersion }:
kernel:
let
  inherit (import ./util.nix) atMost backendTag compiledBackends digits firstOf optional unique;
  inherit (import ./versions.nix) release;
  inherit (builtins) concatMap elem filter;
  inherit (kernel) toml;

  within =
    table: version:
    atMost (release (table.minver or version)) version && atMost version (release (table.maxver or version));
  cudaMinver = table: release (table.cuda-minver or "0");
  stableAbi =
    backend:
    let
      declared = toml.torch.stable-abi or { };
      version = if builtins.isAttrs declared then declared.${backend} or null else declared;
    in
    if version == null then null else release version;
  isTvmFfi = kernel.framework == "tvm-ffi";
  spansTorchVersions = backend: isTvmFfi || stableAbi backend != null;
  major = toolchain: builtins.head (builtins.splitVersion toolchain.cudaVersion);
  toolchainsFor = backend: filter (toolchain: toolchain.backend == backend) toolchains;

  tablesOf =
    toolchain: backend:
    filter (table: backend != "cuda" || atMost (cudaMinver table) toolchain.cudaVersion) (
      kernel.tablesFor backend
    );
  torchFits =
    backend: toolchain:
    within (toml.torch or { }) toolchain.torchVersion
    && (stableAbi backend == null || atMost (stableAbi backend) toolchain.torchVersion);
  # No nvcc before 12.8 knows a capability with two digits before its dot.
  isForBlackwell =
    table:
    table.cuda-capabilities or [ ] != [ ]
    && builtins.all (capability: builtins.match "[0-9]{2}.*" capability != null) table.cuda-capabilities;
  cudaFits =
    toolchain:
    within (toml.general.cuda or { }) toolchain.cudaVersion
    && (atMost "12.8" toolchain.cudaVersion || !builtins.any isForBlackwell (tablesOf toolchain "cuda"))
    && (kernel.tablesFor "cuda" == [ ] || tablesOf toolchain "cuda" != [ ]);
  fits =
    backend: toolchain:
    elem backend kernel.backends
    && (kernel.noarch || torchFits backend toolchain && (backend != "cuda" || cudaFits toolchain));

  compiled =
    backend: toolchain:
    let
      abi = stableAbi backend;
      framework =
        if isTvmFfi then
          "tvm-ffi${digits tvmFfiVersion}"
        else if abi == null then
          "torch${digits toolchain.torchVersion}-cxx11"
        else
          "torch-stable-abi${digits abi}";
    in
    {
      inherit toolchain backend;
      name = "${framework}-${backendTag backend toolchain}-${toolchain.system}";
      depends = kernel.dependsOf (tablesOf toolchain backend);
    };
  # Its toolchain is only for loading it, and is null for a backend that has none.
  uncompiled = backend: {
    inherit backend;
    toolchain = builtins.head (preferred (toolchainsFor backend) ++ [ null ]);
    name = "${if toml ? mlx-noarch then "mlx" else "torch"}-${backend}";
    depends = [ ];
  };
  preferred =
    candidates:
    let
      bundled = filter (toolchain: toolchain.bundleBuild) candidates;
    in
    filter (toolchain: toolchain.hasCpuOnlyTorch) bundled ++ bundled ++ candidates;

  # The loader takes a variant for an older CUDA of the same major number. So a later toolkit
  # gets a variant of its own only if it adds sections or, as 12.8 and 12.9 do, GPU architectures.
  milestones = [ "12.8" "12.9" ] ++ map cudaMinver (kernel.tablesFor "cuda");
  generation = toolchain: [ (major toolchain) ] ++ map (version: atMost version toolchain.cudaVersion) milestones;
  toolkits = builtins.sort (a: b: !atMost b.cudaVersion a.cudaVersion) (filter cudaFits (toolchainsFor "cuda"));
  stableCudaToolchains = concatMap (
    wanted:
    let
      toolkit = builtins.head (filter (toolchain: generation toolchain == wanted) toolkits);
      loadsIt = toolchain: major toolchain == major toolkit && atMost toolkit.cudaVersion toolchain.cudaVersion;
    in
    map (toolchain: toolchain // { inherit (toolkit) cudaVersion compilers; }) (
      firstOf (preferred (filter (toolchain: loadsIt toolchain && torchFits "cuda" toolchain) (toolchainsFor "cuda")))
    )
  ) (unique (map generation toolkits));
  borrowersLast = builtins.sort (a: b: !a.borrowsTorch && b.borrowsTorch);

  # A bundled Torch is also built against with each older toolkit of its major number.
  withOlderToolkits =
    toolchain:
    let
      isPinned = toolkit: builtins.any (other: other.torchVersion == toolchain.torchVersion && other.cudaVersion == toolkit.cudaVersion) toolkits;
      isOlder = toolkit: major toolkit == major toolchain && !atMost toolchain.cudaVersion toolkit.cudaVersion;
      older = filter (toolkit: toolchain.bundleBuild && isOlder toolkit && !isPinned toolkit) toolkits;
    in
    map (toolkit: toolchain // { inherit (toolkit) cudaVersion compilers; }) older ++ [ toolchain ];
  cudaBuilders = firstOfEach (toolchain: [ toolchain.torchVersion toolchain.cudaVersion ]) (
    concatMap withOlderToolkits (toolchainsFor "cuda")
  );
  firstOfEach = keyOf: list: map (key: builtins.head (filter (each: keyOf each == key) list)) (unique (map keyOf list));

  releasesOf =
    backend:
    let
      fitting = filter (fits backend) (if backend == "cuda" then cudaBuilders else toolchainsFor backend);
      spanning = {
        cpu = firstOf (preferred fitting);
        cuda = borrowersLast stableCudaToolchains;
      };
    in
    if kernel.noarch then
      [ (uncompiled backend) ]
    else
      map (compiled backend) (if spansTorchVersions backend then spanning.${backend} else fitting);
  # If the kernel's bounds exclude every bundled toolchain of a backend, take the newest that fits.
  bundleOf =
    backend:
    let
      bundled = filter (variant: kernel.noarch || variant.toolchain.bundleBuild) (releasesOf backend);
      # For each Torch, the oldest toolkit comes first, and serves the users of the later ones.
      audience = { toolchain, ... }: [ toolchain.torchVersion (generation toolchain) ];
    in
    if bundled == [ ] then
      firstOf (releasesOf backend)
    else if backend == "cuda" && !kernel.noarch then
      firstOfEach audience bundled
    else
      bundled;

  # The variant to test under the toolchain's Torch, as a list of one or none: a released one if it loads.
  # A toolchain with a CPU-only Torch builds its own rather than download a CUDA one.
  loadedBy =
    toolchain: backend:
    let
      canLoad = {
        cpu = builder: builder.hasCpuOnlyTorch || !toolchain.hasCpuOnlyTorch;
        cuda = builder: major builder == major toolchain && atMost builder.cudaVersion toolchain.cudaVersion;
      };
      loads = variant: canLoad.${backend} variant.toolchain;
      takesReleased = elem backend kernel.backends && spansTorchVersions backend && torchFits backend toolchain;
      ownBuild = optional (fits backend toolchain) (compiled backend toolchain);
      newestToolkitFirst = builtins.sort (a: b: a.name > b.name) (filter loads (releasesOf backend));
    in
    if kernel.noarch then
      optional (fits backend toolchain) (uncompiled backend)
    else
      firstOf ((if takesReleased then newestToolkitFirst else [ ]) ++ ownBuild);
  backends = filter (backend: kernel.noarch || elem backend compiledBackends) (unique kernel.backends);
in
{
  inherit loadedBy;
  isBuilt = backends != [ ];
  released = concatMap releasesOf backends;
  bundled = concatMap bundleOf backends;
  best = concatMap (backend: firstOf (bundleOf backend)) backends;
  supports = toolchain: loadedBy toolchain toolchain.backend != [ ];
}
