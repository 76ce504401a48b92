# The few helpers that nixpkgs would otherwise supply.
rec {
  system = "x86_64-linux";
  frameworks = [ "torch" "torch-noarch" "mlx-noarch" "tvm-ffi" ];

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
  # The newest Torch first, and for each the oldest toolkit, whose variants load on the most.
  newestFirst = builtins.sort (
    a: b:
    if a.torchVersion != b.torchVersion then
      atMost b.torchVersion a.torchVersion
    else
      !atMost (b.cudaVersion or "0") (a.cudaVersion or "0")
  );
  shellQuote = text: "'${builtins.replaceStrings [ "'" ] [ "'\\''" ] text}'";

  storeName = pin: pin.file + (if pin ? narSha256 then "-unpacked" else "");
  # The file that a pin names, even if it is pinned unpacked too.
  wholeFile = pin: removeAttrs pin [ "narSha256" "zipNarSha256" "folders" ];
  isForGpus = pin: builtins.match "(nvidia|cuda)-.*|(pytorch-)?triton" pin.name != null;

  # What builds, editors and Python leave behind.
  isLitter =
    file:
    builtins.match "(.*/)?(\\.[^/]*|__pycache__)|build|_cmake_build.*|result(-.*)?|compile_commands\\.json" file != null;

  cleanSource =
    name: path: keep:
    builtins.path {
      inherit name path;
      filter =
        file: _:
        let
          relative = builtins.substring (builtins.stringLength (toString path) + 1) (-1) file;
        in
        !isLitter relative && keep relative;
    };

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
