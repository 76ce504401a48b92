# The flake outputs of one kernel, or of all in a repository. For `checkout`, see repository.nix.
checkout:
{
  # The folder that holds build.toml, or one that has kernels below it.
  path,
  # The kernel's flake, whose commit goes into the metadata.
  self ? { },
  # Whether a release build loads each variant with `kernels`.
  doGetKernelCheck ? true,
  # Each takes the pinned Python packages, and gives those that the tests need.
  pythonCheckInputs ? _: [ ],
  pythonNativeCheckInputs ? _: [ ],
  # More tools for the shells: derivations, whose programs come after the pinned ones on PATH.
  shellPackages ? [ ],
  # Takes the entries of the toolchain matrix, and gives those to build with.
  torchVersions ? entries: entries,
  # The other systems to build for, such as "aarch64-linux".
  crossSystems ? [ ],
  # A Python with pip, as the path of its program. With it, Nix can download inside its sandbox.
  fetchPython ? null,
  ...
}@arguments:
let
  known = builtins.functionArgs (import ./gen-kernel-flake-outputs.nix checkout);
  unknown = builtins.attrNames (removeAttrs arguments (builtins.attrNames known));
in
if unknown != [ ] then
  throw "kiln: [flake-setting] genKernelFlakeOutputs does not take ${toString unknown}; remove that from flake.nix"
else
  import ./outputs.nix {
    root = path;
    folders = import ./kernel-folders.nix path;
    checkInputs = packages: pythonCheckInputs packages ++ pythonNativeCheckInputs packages;
    callerFile = (builtins.unsafeGetAttrPos "path" arguments).file or null;
    inherit checkout self doGetKernelCheck torchVersions crossSystems fetchPython shellPackages;
  }
