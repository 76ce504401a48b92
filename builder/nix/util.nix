# Kiln's shared tables, and the few helpers that nixpkgs would otherwise supply.
let
  platforms = builtins.fromTOML (builtins.readFile ../kernel_kiln/platforms.toml);
  buildOutputs = builtins.fromJSON (builtins.readFile ../kernel_kiln/project/build-outputs.json);
  buildOutputRegex = builtins.replaceStrings [ "." "*" ] [ "\\." ".*" ] (builtins.concatStringsSep "|" buildOutputs);
in
rec {
  # The entry of platforms.toml on which Nix runs, and by name those that it cross-builds for.
  platform = builtins.head platforms.system;
  system = platform.name;
  crossPlatforms = keyedBy (each: each.name) (each: each) (builtins.tail platforms.system);
  # What a lock calls the layer `name` of such a platform.
  layerName = target: name: "${target.machine}-${name}";
  unpinnedSystems = builtins.filter (name: name != system) platforms.flake_systems;
  # The backends that Kiln compiles, the preferred one first, and their entries by name.
  compiledBackends = map (backend: backend.name) platforms.backend;
  backendTable = keyedBy (backend: backend.name) (backend: backend) platforms.backend;
  hasToolkit = backend: backendTable.${backend}.toolkit_key != "";
  # The backend's part of a variant's name, such as cu130.
  backendTag =
    backend: toolchain:
    backendTable.${backend}.tag + digits (toolchain.${backendTable.${backend}.toolkit_key} or "");
  frameworks = [ "torch" "torch-noarch" "mlx-noarch" "tvm-ffi" ];

  byteOrderMark = builtins.fromJSON ''"\ufeff"'';

  optional = condition: value: if condition then [ value ] else [ ];
  unique = builtins.foldl' (seen: item: seen ++ optional (!builtins.elem item seen) item) [ ];
  # Where two items have one name, the first wins.
  keyedBy =
    nameOf: valueOf: items:
    builtins.listToAttrs (
      map (item: {
        name = nameOf item;
        value = valueOf item;
      }) items
    );
  firstOf = items: optional (items != [ ]) (builtins.head items);
  digits = builtins.replaceStrings [ "." ] [ "" ];
  atMost = a: b: builtins.compareVersions a b <= 0;
  findNamed = name: items: builtins.head (builtins.filter (item: item.name == name) items);
  shellQuote = text: "'${builtins.replaceStrings [ "'" ] [ "'\\''" ] text}'";

  storeName = pin: pin.file + (if pin ? narSha256 then "-unpacked" else "");
  # The file that a pin names, even if it is pinned unpacked too.
  wholeFile = pin: removeAttrs pin [ "narSha256" "zipNarSha256" "folders" ];
  isForGpus = pin: builtins.match "(nvidia|cuda)-.*|(pytorch-)?triton" pin.name != null;

  # What builds, editors and Python leave behind.
  isHidden = name: builtins.match "\\..*|__pycache__" name != null;
  isBuildOutput = name: builtins.match buildOutputRegex name != null;
  isLitter = file: isHidden (baseNameOf file) || isBuildOutput file;

  # The string would otherwise depend on whatever store paths the file mentions.
  readText = file: builtins.unsafeDiscardStringContext (builtins.readFile file);
  partsOf = path: builtins.filter (part: builtins.isString part && part != "") (builtins.split "/" path);
  # As Python's `os.path.normpath`.
  normalPath =
    path:
    let
      add =
        reversed: part:
        if part == ".." && reversed != [ ] && builtins.head reversed != ".." then
          builtins.tail reversed
        else
          optional (part != ".") part ++ reversed;
      parts = builtins.foldl' (ordered: part: [ part ] ++ ordered) [ ] (builtins.foldl' add [ ] (partsOf path));
    in
    if builtins.match "/.*" path != null then path else if parts == [ ] then "." else builtins.concatStringsSep "/" parts;

  filteredSource =
    name: path: keep:
    let
      # Only the file system's root ends in a slash.
      start = if toString path == "/" then 1 else builtins.stringLength (toString path) + 1;
    in
    builtins.path {
      inherit name path;
      filter = file: _: keep (builtins.unsafeDiscardStringContext (builtins.substring start (-1) file));
    };
  cleanSource = name: path: keep: filteredSource name path (file: !isLitter file && keep file);
  # Only these files of `path`. Other folders stay out, or making one would change every tree.
  treeOf =
    name: path: files:
    let
      withParents = file: if file == "." || file == "" then [ ] else [ file ] ++ withParents (dirOf file);
      kept = keyedBy (file: file) (_: true) (builtins.concatMap withParents files);
    in
    filteredSource name path (file: kept ? ${file});

  # Kiln itself, without its tests, docs and examples.
  kilnSource = cleanSource "kiln-source" ../.. (
    file: builtins.match "(builder|templates)(/.*)?|flake\\.(nix|lock)" file != null
  );

  described = description: drv: drv // { meta = drv.meta or { } // { inherit description; }; };

  # Gives a derivation the manifest that `fetch` reads: the pinned layers that it needs.
  needing =
    parts: drv:
    drv // { manifest = unique (builtins.concatMap (part: part.manifest or [ ]) parts); };
}
