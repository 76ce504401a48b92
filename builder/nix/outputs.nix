# The flake outputs for the kernels in `folders` of `root`.
{
  root,
  folders ? [ "." ],
  doGetKernelCheck ? true,
  fetchPython ? null,
}:
let
  inherit (import ./util.nix)
    system
    keyedBy
    needing
    unique
    ;
  inherit (builtins) concatMap filter head mapAttrs;
  toolbox = import ./toolbox.nix { inherit fetchPython; };
  kernels = map (folder: import ./kernel.nix { inherit root folder; }) folders;
  buildVariant = import ./variant.nix { inherit toolbox doGetKernelCheck; };
  makeShell = import ./shell.nix { inherit toolbox kernels; };

  # One folder with the variants that `choose` picks: <variant>, or <kernel>/<variant> for several.
  collect =
    choose:
    let
      parts = concatMap (
        kernel:
        map (variant: {
          name = (if folders == [ "." ] then "" else "${kernel.name}/") + variant.name;
          value = buildVariant kernel variant;
        }) (choose kernel)
      ) kernels;
      byFolder = builtins.listToAttrs parts;
    in
    if parts == [ ] then
      throw "kiln: no pinned toolchain (${toString (map (row: row.name) toolbox.rows)}) fits the backends and version bounds in build.toml; change those, or use `python setup.py build_kernel`"
    else
      needing (builtins.attrValues byFolder) (toolbox.runScript "collect" "kernel-variants" byFolder);

  released = kernel: kernel.releaseVariants toolbox.rows;
  variants = unique (map (variant: variant.name) (concatMap released kernels));
  bundle = collect released;
  redistributable = keyedBy (name: name) (
    name: collect (kernel: filter (variant: variant.name == name) (released kernel))
  ) variants;

  servedBy = row: concatMap (kernel: kernel.variantsFor row row.backend) kernels;
  serving = filter (row: servedBy row != [ ]) toolbox.rows;
  rows = if serving == [ ] then [ (head toolbox.rows) ] else serving;
  defaultRow = head (filter (row: row.backend == "cuda") rows ++ rows);

  devShell = row: makeShell row null;
  # A CUDA row tests the CPU variant too, so that the default shell is of use without a GPU.
  testShell =
    row:
    makeShell row (
      collect (
        kernel:
        if kernel.noarch then
          released kernel
        else
          concatMap (kernel.variantsFor row) (unique [
            row.backend
            "cpu"
          ])
      )
    );
  # A row answers to its own name, and to those of the variants that it serves.
  # The first row stands in for backends without one, which only noarch kernels have.
  rowsByName = keyedBy (name: name) (_: head rows) variants // builtins.listToAttrs (
    concatMap (
      row:
      map (named: {
        inherit (named) name;
        value = row;
      }) ([ row ] ++ servedBy row)
    ) rows
  );
  devShells = mapAttrs (_: devShell) rowsByName;
  testShells = mapAttrs (_: testShell) rowsByName;

  manifestOf = parts: (needing ([ toolbox.cli ] ++ parts) { }).manifest;
  manifests = {
    all = manifestOf (builtins.attrValues redistributable ++ map devShell rows);
    variants = mapAttrs (_: part: manifestOf [ part ]) (redistributable // devShells);
  };
in
mapAttrs (kind: outputs: import ./refusal.nix kind // { ${system} = outputs; }) {
  packages = {
    inherit bundle;
    default = bundle;
    # A flake's packages and shells must be derivations, even those that only group others.
    redistributable = bundle // redistributable;
  };
  devShells = {
    default = devShell defaultRow;
    test = testShell defaultRow;
    devShells = devShell defaultRow // devShells;
    testShells = testShell defaultRow // testShells;
  };
  apps = {
    default = {
      type = "app";
      program = "${toolbox.cli}/bin/kiln";
    };
    fetch = import ./fetch-app.nix manifests;
  };
  legacyPackages = {
    inherit variants;
    archVariants = map (row: row.name) rows;
  };
}
