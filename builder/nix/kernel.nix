# What Nix must know of a kernel before it builds.
{ root, folder }:
let
  inherit (import ./util.nix) cleanSource compiledBackends frameworks keyedBy optional unique;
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
  # By backend, so that its variants share one evaluation.
  sources = keyedBy (backend: backend) (import ./sources.nix { inherit path toml framework isFor unusedFolders; }) compiledBackends;
in
rec {
  inherit folder toml framework;
  inherit (toml.general) name;
  # As project/built_backends.py has it: without its Rust, a backend's library is incomplete.
  backends = filter (backend: noarch || !builtins.elem backend (concatMap rustBackend tables)) toml.general.backends;
  noarch = toml ? torch-noarch || toml ? mlx-noarch;
  repoId = toml.general.hub.repo-id or name;
  source = cleanSource "kernel-source" path (file: !builtins.elem file (unusedFolders ++ locks));
  hasTests = builtins.pathExists (path + "/tests");
  wholeSource = cleanSource "kernel-folder" path (file: !builtins.elem file locks);
  sourcesFor = backend: if noarch then { } else sources.${backend};

  tablesFor = backend: filter (isFor backend) tables;
  dependsOf = tables: unique (concatMap (table: table.depends or [ ]) tables);
  declaresLibrary = name: libraries ? ${name};
  # What the variant needs of Python to load.
  pythonDepends = backend: generalList "python-depends" backend ++ optional (framework == "tvm-ffi") "tvm-ffi";
  generalList = key: backend: toml.general.${key} or [ ] ++ toml.general.${backend}.${key} or [ ];
}
