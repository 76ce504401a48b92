# The layers of a lock file, by name: each is a conda prefix or a set of installed wheels.
{ pins, source }:
let
  inherit (import ./util.nix) system cleanSource isForGpus optional wholeFile;
  inherit (builtins) filter;
  # Only these scripts shape a layer, so other changes to Kiln rebuild none.
  installers = cleanSource "kiln-installers" ./installers (_: true);

  pinNamed = name: layer: builtins.head (filter (pin: pin.name == name) layer);
  bootstrapPins = filter (pin: pin ? narSha256) pins.layers.base;
  bootstrap = name: source (pinNamed name bootstrapPins);

  # `tools` are pins and `builtWith` layers that the installer itself needs.
  layer =
    {
      name,
      packages,
      tools,
      builtWith ? if name == "base" then [ ] else [ layers.base ],
    }:
    attributes:
    derivation (
      {
        inherit system;
        name = "kiln-${name}";
        packages = builtins.toJSON (
          map (pin: {
            inherit (pin) name version file;
            path = source (wholeFile pin);
          }) packages
        );
        base = if name == "base" then builtins.placeholder "out" else layers.base;
        patchelfWheel = if name == "base" then "" else source pins.patchelf;
        PYTHONUTF8 = "1";
      }
      // attributes
    )
    // {
      inherit builtWith;
      pins = map wholeFile packages ++ tools ++ optional (name != "base") pins.patchelf;
    };

  # Nothing is patched yet, so the loader starts each program by hand.
  condaLayer =
    name: packages:
    let
      glibc = "${bootstrap "sysroot_linux-64"}/x86_64-conda-linux-gnu/sysroot/lib64";
      # A package that has nothing but `lib` is unpacked without that folder.
      libraries = [ glibc ] ++ builtins.concatMap (pin: [ "${source pin}/lib" "${source pin}" ]) bootstrapPins;
      loader = "${glibc}/ld-linux-x86-64.so.2";
      libraryPath = builtins.concatStringsSep ":" libraries;
    in
    layer { inherit name packages; tools = bootstrapPins; } {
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

  pip = pinNamed "pip" pins.layers.runtime;
  wheelInstaller = {
    builder = "${layers.base}/bin/python3";
    args = [
      "-BWignore"
      "${installers}/wheel_layer.py"
    ];
    PATH = "${layers.base}/bin";
    pipWheel = source pip;
  };
  wheelLayer = name: packages: layer { inherit name packages; tools = [ pip ]; } wheelInstaller;

  # A CPU row's Torch. If that is a CUDA wheel, it goes without the packages that only a GPU needs.
  cpuTorchOf =
    row:
    let
      packages = builtins.partition isForGpus row.file.layers.${row.torch};
      gcc = (layersOf row.file).${row.compiler};
      leftOut = builtins.toJSON (map (pin: { inherit (pin) name version; }) packages.right);
    in
    if packages.right == [ ] then
      (layersOf row.file).${row.torch}
    else
      layer {
        name = "${row.torch}-for-cpu";
        packages = packages.wrong;
        tools = [ pip ];
        builtWith = [ layers.base gcc ];
      } (wheelInstaller // { inherit gcc leftOut; });

  layersOf =
    file:
    builtins.mapAttrs (
      name: packages:
      (if (builtins.head packages).registry == "pypi" then wheelLayer else condaLayer) name packages
    ) file.layers;
  layers = layersOf pins;
in
{
  inherit layersOf cpuTorchOf;
}
