# What Nix must know of a kernel before it builds.
{ root, folder }:
let
  inherit (import ./util.nix) cleanSource unique;
  inherit (builtins) attrValues concatMap filter;
  path = if folder == "." then root else root + "/${folder}";
  toml = import ./build-toml.nix (path + "/build.toml");

  tables = attrValues (toml.kernel or { });
  libraries = toml.header-library or { };
  listed =
    concatMap (table: table.src or [ ] ++ table.include or [ ]) ([ (toml.torch or { }) ] ++ tables)
    ++ map (library: library.path or "") (attrValues libraries);
  isListed = name: builtins.any (file: builtins.match "(.*/)?${name}(/.*)?" file != null) listed;
  unusedFolders = filter (name: !isListed name) [ "tests" "benchmarks" "docs" ];
in
rec {
  inherit folder toml;
  inherit (toml.general) name backends;
  noarch = toml ? torch-noarch || toml ? mlx-noarch;
  repoId = toml.general.hub.repo-id or name;
  source = cleanSource "kernel-source" path (file: !builtins.elem file unusedFolders);
  wholeSource = cleanSource "kernel-folder" path (_: true);
  sectionsFor = if noarch then _: [ ] else import ./sections.nix { inherit path toml unusedFolders; };

  tablesFor =
    backend: filter (table: (table.language or "cpp-${table.backend or ""}") == "cpp-${backend}") tables;
  dependsOf = tables: unique (concatMap (table: table.depends or [ ]) tables);
  declaresLibrary = name: libraries ? ${name};
  generalList = key: backend: toml.general.${key} or [ ] ++ toml.general.${backend}.${key} or [ ];
}
