# The layers of a lock file, by name: each is a conda prefix or a set of installed wheels.
{ pins, source }:
let
  inherit (import ./util.nix) platform system cleanSource crossPlatforms findNamed isForGpus optional wholeFile;
  inherit (builtins) filter;
  # A layer depends only on these scripts, so other changes to Kiln rebuild none.
  installers = cleanSource "kiln-installers" ./installers (_: true);

  bootstrapPins = filter (pin: pin ? narSha256) pins.layers.base;
  bootstrap = name: source (findNamed name bootstrapPins);

  # The platform that the layer's compiler, if it has one, makes code for.
  targetOf =
    packages:
    let
      hasCompiler = target: builtins.any (pin: pin.name == "gxx_impl_${target.conda_subdir}") packages;
    in
    builtins.head (filter hasCompiler (builtins.attrValues crossPlatforms) ++ [ platform ]);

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
        condaTriple = platform.conda_triple;
        targetTriple = (targetOf packages).conda_triple;
        dynamicLoader = platform.dynamic_loader;
        PYTHONUTF8 = "1";
      }
      // attributes
    )
    // {
      inherit builtWith;
      pins = map wholeFile packages ++ tools ++ optional (name != "base") pins.patchelf;
    };

  # Nothing is patched yet, so the loader is run to start each program.
  condaLayer =
    name: packages:
    let
      glibc = "${bootstrap "sysroot_${platform.conda_subdir}"}/${platform.conda_triple}/sysroot/lib64";
      # A package that has nothing but `lib` is unpacked without that folder.
      libraries = [ glibc ] ++ builtins.concatMap (pin: [ "${source pin}/lib" "${source pin}" ]) bootstrapPins;
      loader = "${glibc}/${platform.dynamic_loader}";
      loaderOptions = [ "--library-path" (builtins.concatStringsSep ":" libraries) ];
    in
    layer { inherit name packages; tools = bootstrapPins; } {
      builder = loader;
      args = loaderOptions ++ [ "${bootstrap "python"}/bin/python${pins.python}" "-BS" "${installers}/conda_layer.py" ];
      PYTHONHOME = bootstrap "python";
      zstd = builtins.toJSON ([ loader ] ++ loaderOptions ++ [ "${bootstrap "zstd"}/bin/zstd" ]);
    };

  pip = findNamed "pip" pins.layers.runtime;
  wheelInstaller = {
    builder = "${layers.base}/bin/python3";
    args = [ "-BWignore" "${installers}/wheel_layer.py" ];
    PATH = "${layers.base}/bin";
    pipWheel = source pip;
  };
  wheelLayer = name: packages: layer { inherit name packages; tools = [ pip ]; } wheelInstaller;

  # The toolchain's Torch as another flavour, without the packages that `isLeftOut` picks.
  torchFor =
    flavour: isLeftOut: toolchain: attributes:
    let
      packages = builtins.partition isLeftOut toolchain.file.layers.${toolchain.torch};
      gcc = (layersOf toolchain.file).${toolchain.compiler};
      leftOut = builtins.toJSON (map (pin: { inherit (pin) name version; }) packages.right);
    in
    layer {
      name = "${toolchain.torch}-for-${flavour}";
      packages = packages.wrong;
      tools = [ pip ];
      builtWith = [ layers.base gcc ] ++ optional (attributes ? libraries) attributes.libraries;
    } (wheelInstaller // attributes // { inherit gcc leftOut; });
  torchOf =
    toolchain:
    if toolchain.borrowsTorch then
      torchFor toolchain.toolkit (pin: builtins.match "nvidia-.*|cuda-toolkit" pin.name != null) toolchain {
        inherit (toolchain) cudaVersion;
        libraries = (layersOf toolchain.file).${toolchain.toolkitLibraries};
      }
    else if toolchain.backend == "cpu" && !toolchain.hasCpuOnlyTorch then
      torchFor "cpu" isForGpus toolchain { }
    else
      (layersOf toolchain.file).${toolchain.torch};

  layersOf =
    file:
    builtins.mapAttrs (
      name: packages:
      (if (builtins.head packages).registry == "pypi" then wheelLayer else condaLayer) name packages
    ) file.layers;
  layers = layersOf pins;
in
{
  inherit layersOf torchOf;
}
