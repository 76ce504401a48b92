# What Nix must know of a kernel before it builds.
{ root, folder, checkout }:
let
  inherit (import ./util.nix) compiledBackends frameworks keyedBy optional treeOf unique;
  inherit (builtins) attrValues concatMap filter;
  path = if folder == "." then root else root + "/${folder}";
  toml = import ./build-toml.nix (path + "/build.toml");

  framework = builtins.head (filter (name: toml ? ${name}) frameworks);
  tables = attrValues (toml.kernel or { });
  # As project/model.py has it: a language names its backend, except for cuTile.
  rustBackend =
    table:
    let
      parts = builtins.match "rust-([^-]*).*" (table.language or "");
    in
    optional (parts != null) (if parts == [ "cutile" ] then "cuda" else builtins.head parts);
  isFor = backend: table: (table.language or "cpp-${table.backend or ""}") == "cpp-${backend}";
  libraries = toml.header-library or { };
  listed =
    concatMap (table: table.src or [ ] ++ table.include or [ ]) ([ toml.${framework} ] ++ tables)
    ++ map (library: library.path or "") (attrValues libraries);
  isListed = name: builtins.any (file: builtins.match "(.*/)?${name}(/.*)?" file != null) listed;
  locks = [ "flake.lock" "kiln.lock" ];
  unusedFolders = filter (name: !isListed name) [ "tests" "benchmarks" "docs" ];

  repository = import ./repository.nix { inherit path checkout; };
  named = import ./named.nix toml;
  compiled = builtins.partition (table: builtins.any (backend: isFor backend table) compiledBackends) tables;
  needed = import ./needed.nix {
    inherit repository unusedFolders;
    named = named ([ toml.${framework} ] ++ compiled.right);
    otherSources = (named compiled.wrong).sources;
    package = "${builtins.head (builtins.split "-noarch" framework)}-ext/${builtins.replaceStrings [ "-" ] [ "_" ] toml.general.name}";
  };
  isLock = entry: builtins.elem entry.name locks && entry.parent.path == repository.place;
  sourceOf = name: entries: treeOf name repository.top.file (builtins.catAttrs "path" (filter (entry: !isLock entry) entries));
  # By backend, so that its variants share one evaluation.
  sources = keyedBy (backend: backend) (import ./sources.nix { inherit repository needed toml framework isFor; }) compiledBackends;
in
rec {
  inherit folder toml framework;
  inherit (toml.general) name;
  # As project/built_backends.py has it: without its Rust, a backend's library is incomplete.
  backends = filter (backend: noarch || !builtins.elem backend (concatMap rustBackend tables)) toml.general.backends;
  noarch = toml ? torch-noarch || toml ? mlx-noarch;
  repoId = toml.general.hub.repo-id or name;
  # Both trees begin at the repository's top, and have the kernel at `place`.
  inherit (repository) place;
  source = sourceOf "kernel-source" needed.forBuilds;
  wholeSource = sourceOf "kernel-folder" (needed.forBuilds ++ needed.forTests);
  hasTests = builtins.pathExists (path + "/tests");
  sourcesFor = backend: if noarch then { } else sources.${backend};

  tablesFor = backend: filter (isFor backend) tables;
  dependsOf = tables: unique (concatMap (table: table.depends or [ ]) tables);
  declaresLibrary = name: libraries ? ${name};
  # What the variant needs of Python to load.
  pythonDepends = backend: generalList "python-depends" backend ++ optional (framework == "tvm-ffi") "tvm-ffi";
  generalList = key: backend: toml.general.${key} or [ ] ++ toml.general.${backend}.${key} or [ ];
}
