# The pinned rows, with the Python environments and compilers that each one offers.
{ fetchPython }:
let
  inherit (import ./util.nix)
    system
    cleanSource
    kilnSource
    needing
    optional
    ;
  pins = builtins.fromJSON (builtins.readFile ./pins.json);
  source = import ./source.nix { inherit pins fetchPython; };
  layers = import ./layers.nix { inherit pins source; };
  scripts = cleanSource "kiln-scripts" ./scripts (_: true);

  # Runs scripts/<script>.py, which reads `spec`.
  runScript =
    script: name: spec:
    derivation {
      inherit name system;
      builder = "${layers.base}/bin/python3";
      args = [
        "-B"
        "${scripts}/${script}.py"
        (builtins.toJSON spec)
      ];
      # Nix starts a builder by its bare name, so Python must be able to look itself up.
      PATH = "${layers.base}/bin";
      PYTHONUTF8 = "1";
    };

  kiln = runScript "install_kiln" "kiln" { source = kilnSource; };

  pythonWith =
    extraLayers:
    let
      pinned = [ layers.runtime ] ++ extraLayers;
      sites = [ kiln ] ++ pinned;
    in
    needing pinned (runScript "environment" "kiln-python" { inherit sites; }) // { inherit sites; };

  withTools =
    row:
    let
      digits = builtins.replaceStrings [ "." ] [ "" ];
      backendTag = if row ? cudaVersion then "cu${digits row.cudaVersion}" else "cpu";
      torchPin = builtins.head (builtins.filter (pin: pin.name == "torch") pins.layers.${row.torch});
    in
    {
      inherit (row) torchVersion;
      inherit backendTag;
      cudaVersion = row.cudaVersion or null;
      backend = if row ? cudaVersion then "cuda" else "cpu";
      name = "torch${digits row.torchVersion}-cxx11-${backendTag}-${system}";
      torchRequirement = "torch==${torchPin.version}";
      python = pythonWith [
        layers.build-tools
        layers.test-tools
        layers.${row.torch}
      ];
      compilers =
        withNvcc:
        let
          gcc = layers.${row.compiler};
          toolkits = optional (withNvcc && row ? toolkit) layers.${row.toolkit};
        in
        needing ([ gcc ] ++ toolkits) {
          path = map (layer: "${layer}/bin") ([ gcc ] ++ toolkits);
          variables = {
            CC = "${gcc}/bin/gcc";
            CXX = "${gcc}/bin/g++";
            CUDAHOSTCXX = "${gcc}/bin/g++";
          }
          // (if toolkits == [ ] then { } else { CUDA_HOME = "${builtins.head toolkits}"; });
        };
    };
in
{
  inherit runScript scripts;
  inherit (layers) base;
  cli = pythonWith [ ];
  rows = map withTools pins.rows;
}
