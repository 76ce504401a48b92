# The Python packages that a kernel can ask for, by name. Each is a list of layers.
{ own, pins, layers }:
# Null, or the platform of a cross build.
target:
let
  inherit (import ./util.nix) keyedBy layerName platform;
  inherit (builtins) attrNames concatMap match;

  # Every environment has these.
  sharedLayers = [ "runtime" "build-tools" "test-tools" ];
  present = [ "torch" "triton" ] ++ concatMap (layer: map (pin: pin.name) own.layers.${layer}) sharedLayers;
  isPackage = layer: match "python-.*" layer != null;
  pinned = concatMap (match "python-(.*)") (builtins.filter isPackage (attrNames layers));
  isCompiled = pin: match ".*-[^-]*${platform.machine}[^-]*" pin.file != null;
  releases = map (pin: [ pin.name pin.version ]);
  layerOf =
    name:
    let
      native = "python-${name}";
      other = layerName target native;
    in
    if target == null || !builtins.any isCompiled pins.${native} then
      layers.${native}
    else if releases pins.${other} or [ ] == releases pins.${native} then
      layers.${other}
    else
      throw "kiln: [not-pinned] the Python package ${name} is not pinned for ${target.name}; run `kiln lock --python ${name} --system ${target.name}`";
  byName =
    keyedBy (name: name) (_: [ ]) present
    // keyedBy (name: name) (name: [ (layerOf name) ]) pinned
    // {
      tvm-ffi = byName.apache-tvm-ffi;
    };
  named =
    name:
    byName.${name}
      or (throw "kiln: [not-pinned] the Python package ${name} is not pinned; run `kiln lock --python ${name}`, and add kiln.lock to git");
in
{
  inherit named;
  # Nix's own error for a missing attribute cannot be caught or reworded. So the set has an
  # attribute for every word of the file that asks, and one that is not pinned says what to do.
  setFor =
    file:
    let
      text = if file != null && builtins.pathExists file then builtins.readFile file else "";
      words = concatMap (part: if builtins.isList part then part else [ ]) (
        builtins.split "([a-zA-Z_][a-zA-Z0-9_-]*)" (builtins.unsafeDiscardStringContext text)
      );
    in
    keyedBy (name: name) named (words ++ attrNames byName);
}
