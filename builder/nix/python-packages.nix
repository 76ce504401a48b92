# The Python packages that a kernel can ask for, by name. Each is a list of layers.
{ own, layers }:
let
  inherit (import ./util.nix) keyedBy;
  inherit (builtins) attrNames concatMap match;

  # Every environment has these.
  sharedLayers = [ "runtime" "build-tools" "test-tools" ];
  present = [ "torch" "triton" ] ++ concatMap (layer: map (pin: pin.name) own.layers.${layer}) sharedLayers;
  isPackage = layer: match "python-.*" layer != null;
  pinned = concatMap (match "python-(.*)") (builtins.filter isPackage (attrNames layers));
  byName =
    keyedBy (name: name) (_: [ ]) present
    // keyedBy (name: name) (name: [ layers."python-${name}" ]) pinned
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
