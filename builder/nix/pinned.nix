# The layers and header libraries of lock files, each with the manifest that `fetch` reads.
{ pins, mirrors, fetchPython }:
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
  online = using mirrors;
  # The same store paths, and evaluating them downloads nothing.
  offline = using { };

  entryOf = drv: sources: {
    path = pathOf drv;
    sources = map (pin: {
      inherit pin;
      path = pathOf (offline.source pin);
      early = online.isEarly pin;
    }) sources;
  };
  manifestOf = layer: [ (entryOf layer layer.pins) ] ++ builtins.concatMap manifestOf layer.builtWith;
  withManifest = layerIn: layerIn online // { manifest = manifestOf (layerIn offline); };
in
{
  layersOf = file: builtins.mapAttrs (name: _: withManifest (each: (each.layersOf file).${name})) file.layers;
  torchOf = toolchain: withManifest (each: each.torchOf toolchain);
  headersOf = pin: {
    inherit (pin) narSha256;
    tree = online.source pin;
    manifest = [ (entryOf (offline.source pin) [ pin ]) ];
  };
}
