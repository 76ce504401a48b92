# The pinned toolchains, with the Python environments and compilers that each one offers.
{
  fetchPython ? null,
  lockFile ? null,
  torchVersions ? entries: entries,
  crossSystems ? [ ],
}:
let
  inherit (import ./util.nix) system cleanSource crossPlatforms findNamed keyedBy kilnSource layerName needing optional;
  own = builtins.fromJSON (builtins.readFile ./pins.json);
  locked = builtins.fromJSON (builtins.readFile lockFile);
  emptyLock = { inherit (own) format python; rows = [ ]; layers = { }; headers = { }; };
  lock =
    if lockFile == null || !builtins.pathExists lockFile then
      emptyLock
    else if locked.format or null == own.format then
      locked
    else if locked.format or null == 1 then
      locked // { rows = map (entry: entry // { inherit system; }) locked.rows; }
    else
      throw "kiln: [bad-lock] kiln.lock is not of format ${toString own.format}; update the flake's Kiln";
  mirrors = import ./mirrors.nix lock;
  pinned = import ./pinned.nix {
    pins = own;
    inherit mirrors fetchPython;
  };
  inherit (pinned) layersOf;
  # The wheel that the layers are installed with also renames a kernel's own shared libraries.
  layers = layersOf (own // { layers = own.layers // { patchelf = [ own.patchelf ]; }; });
  tvmFfiPin = findNamed "apache-tvm-ffi" (own.layers // lock.layers).python-apache-tvm-ffi;
  scripts = cleanSource "kiln-scripts" ./scripts (_: true);

  # Runs scripts/<script>.py, which reads `spec`.
  runWithOutputs =
    outputs: python: script: name: spec:
    derivation {
      inherit name outputs system;
      builder = "${python}/bin/python3";
      args = [ "-B" "${scripts}/${script}.py" ];
      # Linux limits an argument to 128 kB, which the paths of a thousand objects exceed.
      spec = builtins.toJSON spec;
      passAsFile = [ "spec" ];
      # Nix starts a builder by its bare name, so Python must be able to look itself up.
      PATH = "${python}/bin";
      PYTHONUTF8 = "1";
    };
  runWith = runWithOutputs [ "out" ];
  runScript = runWith layers.base;

  kiln = runScript "install_kiln" "kiln" { source = kilnSource; };

  # The first layer that has a package supplies it.
  pythonWith = environmentOf null;
  # With an `emulator`, its Python is that of another system.
  environmentOf =
    emulator: first: last:
    let
      sites = [ kiln ] ++ first ++ [ layers.runtime ] ++ last;
      # These are not Kiln's layers, so the environment checks that it can offer all they hold.
      isForeign = package: !package ? builtWith;
      foreign = builtins.filter isForeign first;
      environment = runScript "environment" "kiln-python" { inherit sites foreign emulator; };
      emulation = if emulator == null then [ ] else [ emulator.base emulator.qemu ];
    in
    needing (builtins.filter (site: !isForeign site) sites ++ emulation) environment // { inherit sites; };
  tools = [ layers.parser layers.test-tools layers.release-tools ];

  emulatedPythonWith =
    target: first:
    let
      layerOf = name: layers.${layerName target name};
      emulator = {
        inherit (target) machine;
        base = layerOf "base";
        qemu = layerOf "emulator";
        cpu = target.emulated_cpu;
        triple = target.conda_triple;
      };
    in
    environmentOf emulator first (map layerOf [ "parser" "test-tools" "release-tools" ]);
  packagesFor = import ./python-packages.nix {
    inherit own;
    pins = own.layers // lock.layers;
    layers = layers // layersOf lock;
  };

  withTools =
    toolchain:
    let
      layerOf = key: (layersOf toolchain.file).${toolchain.${key}};
      torchPin = findNamed "torch" toolchain.file.layers.${toolchain.torch};
      gcc = layerOf "compiler";
      torch = pinned.torchOf toolchain;
      target = crossPlatforms.${toolchain.system} or null;
      nativePythonWith = packages: pythonWith (packages ++ [ torch ]) ([ layers.build-tools layers.patchelf ] ++ tools);
      crossToolkitParts = { toolkit = layerOf "toolkit"; libraries = layerOf "toolkitLibraries"; };
      crossToolkit = needing (builtins.attrValues crossToolkitParts) (runScript "cross_toolkit" "kiln-cross-toolkit" crossToolkitParts);
    in
    toolchain
    // {
      isCross = target != null;
      packages = packagesFor target;
      torchRequirement = "torch==${torchPin.version}";
      buildPythonWith = packages: pythonWith (packages ++ [ torch ]) [ layers.build-tools layers.patchelf layers.parser ];
      # Kiln reads another system's Torch without importing it, so only loading needs the emulator.
      auditPythonWith = nativePythonWith;
      pythonWith = if target == null then nativePythonWith else packages: emulatedPythonWith target (packages ++ [ torch ]);
      compilers =
        withToolkit:
        let
          toolkits = if withToolkit && toolchain ? toolkit then optional (target != null) crossToolkit ++ [ (layerOf "toolkit") ] else [ ];
        in
        needing ([ gcc layers.old-runtime ] ++ toolkits) {
          layers = [ gcc ] ++ toolkits;
          variables = {
            CC = "${gcc}/bin/gcc";
            CXX = "${gcc}/bin/g++";
            CUDAHOSTCXX = "${gcc}/bin/g++";
          }
          // (if toolkits == [ ] then { } else { CUDA_HOME = "${builtins.head toolkits}"; });
          portableRuntime = runScript "portable_runtime" "kiln-portable-runtime" {
            inherit gcc;
            old = layers.old-runtime;
            isCross = target != null;
            glue = ./runtime-glue.cpp;
          };
        };
    };
  toolchainsFor = system: map withTools (import ./matrix.nix { inherit own lock torchVersions; } system);
  otherSystems = builtins.filter (name: name != system) crossSystems;
in
{
  inherit mirrors runScript runWith runWithOutputs scripts;
  # All that a build reads of the lock. Its other parts can change, and nothing compiles again.
  headerLock = emptyLock // { inherit (lock) headers; };
  inherit (layers) base;
  cli = pythonWith [ ] tools;
  toolchains = toolchainsFor system;
  crossToolchains =
    if builtins.isList crossSystems && builtins.all (name: builtins.elem name (builtins.attrNames crossPlatforms)) otherSystems then
      keyedBy (name: name) toolchainsFor otherSystems
    else
      throw "kiln: [flake-setting] crossSystems is ${builtins.toJSON crossSystems}; give a list of: ${toString (map builtins.toJSON (builtins.attrNames crossPlatforms))}";
  tvmFfiVersion = builtins.head (builtins.match "([0-9]+\\.[0-9]+).*" tvmFfiPin.version);
  packages = packagesFor null;
  # Null for a name with no pin; the build then says what to do.
  headers =
    name: isDeclared:
    let
      pin = (if isDeclared then lock else own).headers.${name} or null;
    in
    if pin == null then null else pinned.headersOf pin;
}
