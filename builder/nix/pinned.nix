# The layers and header libraries of lock files, each with the manifest that `fetch` reads.
{
  pins,
  mirrors,
  fetchPython,
}:
let
  pathOf = drv: builtins.unsafeDiscardStringContext drv.outPath;

  using =
    mirrors:
    let
      sources = import ./source.nix {
        inherit pins mirrors fetchPython;
        layers = layers.layersOf pins;
      };
      layers = import ./layers.nix {
        inherit pins;
        inherit (sources) source;
      };
    in
    sources // layers;
  real = using mirrors;
  # The same store paths, and evaluating them downloads nothing.
  quiet = using { };

  entryOf = drv: sources: {
    path = pathOf drv;
    sources = map (pin: {
      inherit pin;
      path = pathOf (quiet.source pin);
      early = real.isEarly pin;
    }) sources;
  };
  manifestOf = layer: [ (entryOf layer layer.pins) ] ++ builtins.concatMap manifestOf layer.builtWith;
  withManifest = layerIn: layerIn real // { manifest = manifestOf (layerIn quiet); };
in
{
  layersOf = file: builtins.mapAttrs (name: _: withManifest (each: (each.layersOf file).${name})) file.layers;
  cpuTorchOf = row: withManifest (each: each.cpuTorchOf row);
  headersOf = pin: {
    inherit (pin) narSha256;
    tree = real.source pin;
    manifest = [ (entryOf (quiet.source pin) [ pin ]) ];
  };
}
