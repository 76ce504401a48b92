# The flake outputs of one kernel.
{
  # The folder that holds build.toml.
  path,
  # The kernel's flake. Accepted as kernel-builder's flakes pass it.
  self ? null,
  # Whether a release build loads each compiled variant with `kernels`.
  doGetKernelCheck ? true,
  # A Python with pip, as the path of its program. With it, Nix can download inside its sandbox.
  fetchPython ? null,
  ...
}@arguments:
let
  unknown = builtins.attrNames (
    removeAttrs arguments [
      "path"
      "self"
      "doGetKernelCheck"
      "fetchPython"
    ]
  );
in
if unknown != [ ] then
  throw "kiln: genKernelFlakeOutputs does not take ${toString unknown}; remove that from flake.nix"
else
  import ./outputs.nix {
    root = path;
    inherit doGetKernelCheck fetchPython;
  }
