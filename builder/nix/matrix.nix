# The toolchains to build with: Kiln's own and those of the kernel's lock, as `torchVersions` chooses.
# A matrix entry describes one, in a lock's `rows` or in the list that `torchVersions` gets.
{ own, lock, torchVersions }:
# The system that their variants are for.
system:
let
  inherit (import ./util.nix) backendTable backendTag compiledBackends hasToolkit;
  inherit (import ./util.nix) atMost digits isForGpus keyedBy unique;
  inherit (builtins) any attrValues elem filter head;

  toolkitKey = backend: backendTable.${backend}.toolkit_key;
  # In kernel-builder's form, an entry has its toolkit's version, or a flag such as `cpu = true`.
  isFor = entry: backend: if hasToolkit backend then entry ? ${toolkitKey backend} else entry.${backend} or false;
  backendOf = entry: head (filter (isFor entry) compiledBackends);
  tagOf = entry: backendTag (backendOf entry) entry;
  nameOf = entry: "torch${digits entry.torchVersion}-cxx11-${tagOf entry}-${system}";
  # A lock stores no such flag.
  flags = keyedBy (backend: backend) (_: true) (filter (backend: !hasToolkit backend) compiledBackends);
  withFlag = entry: if any (isFor entry) compiledBackends then entry else entry // flags;

  # The newest Torch first, and for each the oldest toolkit, whose variants load on the most.
  # Those that borrow their Torch cannot use a GPU, so they come last and are never the default.
  newestFirst = builtins.sort (
    a: b:
    if a.borrowsTorch != b.borrowsTorch then
      b.borrowsTorch
    else if a.torchVersion != b.torchVersion then
      atMost b.torchVersion a.torchVersion
    else
      !atMost (b.cudaVersion or "0") (a.cudaVersion or "0")
  );
  releases = unique (map (entry: entry.torchVersion) own.rows);
  isRecent = entry: builtins.length (filter (other: !atMost other entry.torchVersion) releases) < 3;

  # A toolchain's layers come from its own file, so a newer Kiln cannot change a locked one.
  toolchainsIn =
    file: isBundled:
    map (entry: withFlag entry // {
      inherit file;
      borrowsTorch = entry.borrowsTorch or false;
      hasCpuOnlyTorch = !any isForGpus file.layers.${entry.torch};
      bundleBuild = isBundled entry;
    }) (filter (entry: entry.system == system) file.rows);
  pinned = keyedBy nameOf (toolchain: toolchain) (
    toolchainsIn lock (entry: !entry.standsIn or false || isRecent entry) ++ toolchainsIn own isRecent
  );

  entryOf =
    toolchain:
    let
      backend = backendOf toolchain;
      key = if hasToolkit backend then toolkitKey backend else backend;
    in
    {
      inherit (toolchain) torchVersion bundleBuild;
      systems = [ system ];
      ${key} = toolchain.${key};
    };
  isSupported = entry: elem system entry.systems or [ system ] && any (isFor entry) compiledBackends;
  toolchainOf =
    entry:
    let
      name = nameOf entry;
      fix = "kiln lock --torch ${entry.torchVersion} --index ${tagOf entry}${if system == (import ./util.nix).system then "" else " --system ${system}"}";
      toolchain = pinned.${name} or (throw "kiln: [not-pinned] torchVersions names ${name}, which is not pinned; run `${fix}`");
      ignored = filter (key: entry.${key} or false != false) [ "ptxasVersion" "sourceBuild" ];
      warning = "kiln: warning: [flake-setting] ${name} ignores ${toString ignored}";
    in
    (if ignored == [ ] then toolchain else builtins.trace warning toolchain)
    // {
      inherit name;
      backend = backendOf entry;
      bundleBuild = entry.bundleBuild or false;
    };
  chosen = filter isSupported (torchVersions (map entryOf (newestFirst (attrValues pinned))));
in
newestFirst (attrValues (keyedBy nameOf toolchainOf chosen))
