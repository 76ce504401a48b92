# The layers of a lock file, by name: each is a conda prefix or a set of installed wheels.
{ pins, source }:
let
  inherit (import ./util.nix) system cleanSource;
  # Only these scripts shape a layer, so other changes to Kiln rebuild none.
  installers = cleanSource "kiln-installers" ./installers (_: true);

  withPath = pin: pin // { path = source pin; };
  pinNamed = name: layer: builtins.head (builtins.filter (pin: pin.name == name) layer);
  bootstrapPins = builtins.filter (pin: pin ? narSha256) pins.layers.base;
  bootstrap = name: source (pinNamed name bootstrapPins);
  glibcIn = prefix: "${prefix}/x86_64-conda-linux-gnu/sysroot/lib64";

  layer =
    name: packages: toolPins: attributes:
    let
      drv = derivation (
        {
          inherit system;
          name = "kiln-${name}";
          packages = builtins.toJSON (map withPath packages);
          patchelfWheel = source pins.patchelf;
          base = if name == "base" then builtins.placeholder "out" else layers.base;
          PYTHONUTF8 = "1";
        }
        // attributes
      );
      pathOf = drv: builtins.unsafeDiscardStringContext drv.outPath;
      own = {
        path = pathOf drv;
        sources = map (pin: {
          inherit pin;
          path = pathOf (source pin);
        }) (packages ++ toolPins ++ [ pins.patchelf ]);
      };
    in
    drv // { manifest = [ own ] ++ (if name == "base" then [ ] else layers.base.manifest); };

  # Nothing is patched yet, so the loader starts each program by hand.
  condaLayer =
    name: packages:
    let
      glibc = glibcIn (bootstrap "sysroot_linux-64");
      libraries = [ glibc ] ++ map (pin: "${source pin}/lib") bootstrapPins;
      loader = "${glibc}/ld-linux-x86-64.so.2";
      libraryPath = builtins.concatStringsSep ":" libraries;
    in
    layer name packages bootstrapPins {
      builder = loader;
      args = [
        "--library-path"
        libraryPath
        "${bootstrap "python"}/bin/python${pins.python}"
        "-BS"
        "${installers}/conda_layer.py"
      ];
      PYTHONHOME = bootstrap "python";
      zstd = builtins.toJSON [
        loader
        "--library-path"
        libraryPath
        "${bootstrap "zstd"}/bin/zstd"
      ];
    };

  wheelLayer =
    name: packages:
    let
      pip = pinNamed "pip" pins.layers.runtime;
    in
    layer name packages [ pip ] {
      builder = "${layers.base}/bin/python3";
      args = [
        "-BWignore"
        "${installers}/wheel_layer.py"
      ];
      PATH = "${layers.base}/bin";
      pipWheel = source pip;
    };

  layersOf =
    file:
    builtins.mapAttrs (
      name: packages:
      (if (builtins.head packages).registry == "pypi" then wheelLayer else condaLayer) name packages
    ) file.layers;
  layers = layersOf pins;
in
layersOf
