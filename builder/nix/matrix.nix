# The rows to build: Kiln's own and those of the kernel's lock, as `torchVersions` chooses them.
{
  own,
  lock,
  torchVersions,
}:
let
  inherit (import ./util.nix)
    system
    atMost
    digits
    isForGpus
    keyedBy
    newestFirst
    unique
    ;
  inherit (builtins) attrValues elem filter;

  backendTag = row: if row ? cudaVersion then "cu${digits row.cudaVersion}" else "cpu";
  nameOf = row: "torch${digits row.torchVersion}-cxx11-${backendTag row}-${system}";
  releases = unique (map (row: row.torchVersion) own.rows);
  isRecent = row: builtins.length (filter (other: !atMost other row.torchVersion) releases) < 2;

  # A row's layers come from its own file, so a newer Kiln cannot change a locked row.
  rowsOf =
    file: isBundled:
    map (
      row:
      row
      // {
        inherit file;
        hasCpuOnlyTorch = !builtins.any isForGpus file.layers.${row.torch};
        bundleBuild = isBundled row;
      }
    ) file.rows;
  pinned = keyedBy nameOf (row: row) (
    rowsOf lock (row: !row.standsIn or false || isRecent row) ++ rowsOf own isRecent
  );

  # kernel-builder's form of a row.
  entryOf =
    row:
    {
      inherit (row) torchVersion bundleBuild;
      systems = [ system ];
    }
    // (if row ? cudaVersion then { inherit (row) cudaVersion; } else { cpu = true; });
  isOurs = entry: elem system entry.systems or [ system ] && (entry ? cudaVersion || entry.cpu or false);
  rowOf =
    entry:
    let
      name = nameOf entry;
      lockIt = "kiln lock --torch ${entry.torchVersion} --index ${backendTag entry}";
      row = pinned.${name} or (throw "kiln: torchVersions names ${name}, which is not pinned; run `${lockIt}`");
      ignored = filter (key: entry.${key} or false != false) [ "ptxasVersion" "sourceBuild" ];
      warned = if ignored == [ ] then row: row else builtins.trace "kiln: warning: ${name} ignores ${toString ignored}";
    in
    warned row
    // {
      inherit name;
      backend = if entry ? cudaVersion then "cuda" else "cpu";
      backendTag = backendTag entry;
      bundleBuild = entry.bundleBuild or false;
    };
  chosen = filter isOurs (torchVersions (map entryOf (newestFirst (attrValues pinned))));
in
newestFirst (attrValues (keyedBy nameOf rowOf chosen))
