{
  description = "Kiln builds PyTorch compute kernels";

  # No inputs: every tool is pinned by hash in builder/nix/pins.json.
  outputs =
    { self }:
    import ./builder/nix/outputs.nix {
      inherit self;
      root = ./.;
      folders = map (name: "kernels-example/${name}") [
        "swiglu"
        "rms-norm"
        "soft-cap"
        "softmax"
      ];
    }
    // {
      lib.genKernelFlakeOutputs = import ./builder/nix/gen-kernel-flake-outputs.nix null;
      templates.default = {
        path = ./templates/nix/kernel;
        description = "A kernel for CPU and CUDA, with its tests";
        welcomeText = ''
          # A new kernel

          1. In `flake.nix`, give `inputs.kiln` the URL that you took this template from.
          2. Run `git init` and `git add .`, since Nix sees only the files that git tracks.
          3. Run `kiln lock`, which tells Nix where to download the toolchain.

          Then `nix develop .#test -c pytest` builds and tests it.
          `kiln init` makes the same project under a name of yours, with those steps done.
        '';
      };
    };
}
