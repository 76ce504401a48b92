# The outputs for systems without pins. They fail when built, not when evaluated, so that
# `nix flake show` and `nix flake check` still work.
let
  inherit (import ./util.nix) keyedBy platform unpinnedSystems;

  outputsFor =
    system:
    let
      refusal = derivation {
        inherit system;
        name = "kiln-needs-${platform.name}";
        builder = "/bin/sh";
        args = [
          "-c"
          "echo 'kiln: error: [unsupported-platform] the pinned toolchains are for ${platform.name}, not ${system}; use such a machine' >&2; exit 1"
        ];
      };
      # `nix develop` takes only a builder called bash, and builds its inputs first.
      shell = derivation {
        inherit system;
        inherit (refusal) name;
        builder = "${refusal}/bin/bash";
      };
      meta.description = "Fails: the pinned toolchains are for ${platform.name}";
      app = {
        type = "app";
        program = "${refusal}";
        inherit meta;
      };
    in
    {
      packages.default = refusal // { inherit meta; };
      devShells.default = shell // { inherit meta; };
      devShells.test = shell // { inherit meta; };
      apps.default = app;
      apps.fetch = app;
    };
in
kind:
keyedBy (system: system) (system: (outputsFor system).${kind}) unpinnedSystems
