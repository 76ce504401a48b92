# What Nix must know of a kernel before it builds. Kiln itself checks build.toml.
{ root, folder }:
let
  inherit (import ./util.nix) cleanSource unique;
  inherit (builtins) attrValues concatMap filter;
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
  name = required "name";
  backends = required "backends";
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
