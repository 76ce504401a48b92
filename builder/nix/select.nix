# Which variants a kernel has among `rows`, which come newest first. Each build checks that it
# agrees with Kiln on the variant's name.
{ rows, tvmFfiVersion, ... }:
kernel:
let
  inherit (import ./util.nix)
    system
    atMost
    digits
    firstOf
    optional
    unique
    ;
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
  servesEveryTorch = backend: isTvmFfi || stableAbi backend != null;
  major = row: builtins.head (builtins.splitVersion row.cudaVersion);
  rowsFor = backend: filter (row: row.backend == backend) rows;

  tablesOf =
    row: backend:
    filter (table: backend != "cuda" || atMost (cudaMinver table) row.cudaVersion) (
      kernel.tablesFor backend
    );
  torchFits =
    backend: row:
    within (toml.torch or { }) row.torchVersion
    && (stableAbi backend == null || atMost (stableAbi backend) row.torchVersion);
  toolkitFits =
    row:
    within (toml.general.cuda or { }) row.cudaVersion
    && (kernel.tablesFor "cuda" == [ ] || tablesOf row "cuda" != [ ]);
  fits =
    backend: row:
    elem backend kernel.backends
    && (kernel.noarch || torchFits backend row && (backend == "cpu" || toolkitFits row));

  compiled =
    backend: row:
    let
      abi = stableAbi backend;
      framework =
        if isTvmFfi then
          "tvm-ffi${digits tvmFfiVersion}"
        else if abi == null then
          "torch${digits row.torchVersion}-cxx11"
        else
          "torch-stable-abi${digits abi}";
    in
    {
      inherit row backend;
      name = "${framework}-${if backend == "cpu" then "cpu" else row.backendTag}-${system}";
      depends = kernel.dependsOf (tablesOf row backend);
    };
  # Its row only loads it; a backend that Kiln has no rows for is not loaded.
  uncompiled = backend: {
    inherit backend;
    row = builtins.head (preferred (rowsFor backend) ++ [ null ]);
    name = "${if toml ? mlx-noarch then "mlx" else "torch"}-${backend}";
    depends = [ ];
  };
  preferred =
    candidates:
    let
      bundled = filter (row: row.bundleBuild) candidates;
    in
    filter (row: row.hasCpuOnlyTorch) bundled ++ bundled ++ candidates;

  # The loader takes a variant for an older CUDA of the same major number. So the oldest toolkit
  # serves the later ones, until one adds sections or, as 12.8 and 12.9 do, GPU architectures.
  milestones = [ "12.8" "12.9" ] ++ map cudaMinver (kernel.tablesFor "cuda");
  generation = row: [ (major row) ] ++ map (version: atMost version row.cudaVersion) milestones;
  toolkits = builtins.sort (a: b: !atMost b.cudaVersion a.cudaVersion) (filter toolkitFits (rowsFor "cuda"));
  stableCudaRows = concatMap (
    wanted:
    let
      toolkit = builtins.head (filter (row: generation row == wanted) toolkits);
      takesIt = row: major row == major toolkit && atMost toolkit.cudaVersion row.cudaVersion;
    in
    map (row: row // { inherit (toolkit) cudaVersion backendTag compilers; }) (
      firstOf (preferred (filter (row: takesIt row && torchFits "cuda" row) (rowsFor "cuda")))
    )
  ) (unique (map generation toolkits));

  releasesOf =
    backend:
    let
      fitting = filter (fits backend) (rowsFor backend);
    in
    if kernel.noarch then
      [ (uncompiled backend) ]
    else if !servesEveryTorch backend then
      map (compiled backend) fitting
    else
      map (compiled backend) (if backend == "cuda" then stableCudaRows else firstOf (preferred fitting));
  # A backend whose bounds leave it no bundled row still gets its newest.
  bundleOf =
    backend:
    let
      bundled = filter (variant: kernel.noarch || variant.row.bundleBuild) (releasesOf backend);
    in
    if bundled == [ ] then firstOf (releasesOf backend) else bundled;

  # The variant to test under `row`'s Torch, in a list, or nothing: the released one if it loads.
  # A row with a CPU-only Torch builds its own rather than download a CUDA one.
  loadedBy =
    row: backend:
    let
      loads =
        variant:
        if backend == "cpu" then
          variant.row.hasCpuOnlyTorch || !row.hasCpuOnlyTorch
        else
          major variant.row == major row && atMost variant.row.cudaVersion row.cudaVersion;
      newestToolkitFirst = builtins.sort (a: b: a.name > b.name) (filter loads (releasesOf backend));
    in
    if kernel.noarch then
      optional (fits backend row) (uncompiled backend)
    else
      firstOf (
        (if elem backend kernel.backends && servesEveryTorch backend && torchFits backend row then newestToolkitFirst else [ ])
        ++ optional (fits backend row) (compiled backend row)
      );
  backends = filter (backend: kernel.noarch || backend == "cpu" || backend == "cuda") (unique kernel.backends);
in
{
  inherit loadedBy;
  isBuilt = backends != [ ];
  released = concatMap releasesOf backends;
  bundled = concatMap bundleOf backends;
  best = concatMap (backend: firstOf (bundleOf backend)) backends;
  serves = row: loadedBy row row.backend != [ ];
}
