# The outputs for systems without pins. They fail when built, not when evaluated, so that
# `nix flake show` and `nix flake check` still work.
let
  inherit (import ./util.nix) keyedBy;

  outputsFor =
    system:
    let
      refusal = derivation {
        inherit system;
        name = "kiln-needs-x86_64-linux";
        builder = "/bin/sh";
        args = [
          "-c"
          "echo 'kiln: error: the pinned toolchains are for x86_64-linux, not ${system}; use such a machine' >&2; exit 1"
        ];
      };
      # `nix develop` takes only a builder called bash, and builds its inputs first.
      shell = derivation {
        inherit system;
        inherit (refusal) name;
        builder = "${refusal}/bin/bash";
      };
      app = {
        type = "app";
        program = "${refusal}";
      };
    in
    {
      packages.default = refusal;
      devShells.default = shell;
      devShells.test = shell;
      apps.default = app;
      apps.fetch = app;
    };
in
kind:
keyedBy (system: system) (system: (outputsFor system).${kind} or { }) [
  "aarch64-darwin"
  "aarch64-linux"
  "x86_64-darwin"
]
