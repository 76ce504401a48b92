# What Nix must know of a kernel before it builds: which variants there are.
# Kiln itself checks build.toml, and each build checks that both agree on the variant's name.
{ root, folder }:
let
  inherit (import ./util.nix) system cleanSource optional;
  path = if folder == "." then root else root + "/${folder}";
  file = path + "/build.toml";
  byteOrderMark = builtins.fromJSON ''"\ufeff"'';
  toml =
    if builtins.pathExists file then
      builtins.fromTOML (builtins.replaceStrings [ byteOrderMark ] [ "" ] (builtins.readFile file))
    else
      throw "kiln: the flake has no build.toml; if it is there, run `git add` on the kernel's files";
  required =
    key: toml.general.${key} or (throw "kiln: build.toml needs `${key}` in its [general] table");
  backends = required "backends";

  listed = builtins.concatMap (table: table.src or [ ] ++ table.include or [ ]) (
    [ (toml.torch or { }) ] ++ builtins.attrValues (toml.kernel or { })
  );
  isListed = name: builtins.any (file: builtins.match "(.*/)?${name}(/.*)?" file != null) listed;
  unusedFolders = builtins.filter (name: !isListed name) [ "tests" "benchmarks" "docs" ];

  noarch = toml ? torch-noarch || toml ? mlx-noarch;
  atMost = a: b: builtins.compareVersions a b <= 0;
  within = table: version: atMost (table.minver or version) version && atMost version (table.maxver or version);
  stableAbi =
    backend:
    let
      declared = toml.torch.stable-abi or { };
    in
    if builtins.isAttrs declared then declared.${backend} or null else declared;

  # The variant that `row` builds for `backend`, in a list, or nothing.
  compiled =
    row: backend:
    let
      abi = stableAbi backend;
      framework =
        if abi == null then
          "torch${builtins.replaceStrings [ "." ] [ "" ] row.torchVersion}-cxx11"
        else
          "torch-stable-abi${builtins.replaceStrings [ "." ] [ "" ] abi}";
      fits =
        builtins.elem backend backends
        && within (toml.torch or { }) row.torchVersion
        && (abi == null || atMost abi row.torchVersion)
        && (backend == "cpu" || within (toml.general.cuda or { }) row.cudaVersion);
    in
    optional fits {
      inherit row backend;
      name = "${framework}-${if backend == "cpu" then "cpu" else row.backendTag}-${system}";
    };
  uncompiled =
    _: backend:
    optional (builtins.elem backend backends) {
      inherit backend;
      row = null;
      name = "${if toml ? mlx-noarch then "mlx" else "torch"}-${backend}";
    };
in
rec {
  inherit folder noarch;
  name = required "name";
  repoId = toml.general.hub.repo-id or name;
  source = cleanSource "kernel-source" path (file: !builtins.elem file unusedFolders);
  sectionsFor = if noarch then _: [ ] else import ./sections.nix { inherit path toml unusedFolders; };

  variantsFor = if noarch then uncompiled else compiled;
  releaseVariants =
    rows:
    if noarch then
      builtins.concatMap (uncompiled null) backends
    else
      builtins.concatMap (row: compiled row row.backend) rows;
}
