{
  description = "The my-op kernel";

  inputs.kiln = { url = "git+file:///path/to/kiln"; };

  outputs =
    { self, kiln }:
    kiln.lib.genKernelFlakeOutputs {
      inherit self;
      path = ./.;
    };
}
