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
      lib.genKernelFlakeOutputs = import ./builder/nix/gen-kernel-flake-outputs.nix;
    };
}
