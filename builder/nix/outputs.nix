# The flake outputs for the kernels in `folders` of `root`.
{
  root,
  folders ? [ "." ],
  self ? { },
  doGetKernelCheck ? true,
  checkInputs ? _: [ ],
  callerFile ? null,
  torchVersions ? rows: rows,
  fetchPython ? null,
}:
let
  inherit (import ./util.nix)
    system
    keyedBy
    needing
    optional
    unique
    ;
  inherit (builtins) attrValues concatMap filter head mapAttrs;
  isAlone = folders == [ "." ];
  toolbox = import ./toolbox.nix {
    inherit fetchPython torchVersions;
    lockFile = root + "/kiln.lock";
  };
  kernels = map (
    folder:
    let
      kernel = import ./kernel.nix { inherit root folder; };
    in
    kernel // import ./select.nix toolbox kernel
  ) folders;
  buildVariant = import ./variant.nix { inherit toolbox doGetKernelCheck; };
  commands = import ./commands.nix { inherit toolbox kernels; };
  makeShell = import ./shell.nix {
    inherit toolbox kernels;
    # A flake's own packages, as from nixpkgs, stand beside the pinned ones.
    checkPackages = concatMap (input: if builtins.isList input then input else [ input ]) (
      checkInputs (toolbox.packages.setFor callerFile)
    );
  };
  noRowFits =
    if builtins.any (kernel: kernel.isBuilt) kernels then
      throw "kiln: no pinned toolchain (${toString (map (row: row.name) toolbox.rows)}) fits the backends and version bounds in build.toml; change those, or add a row with `kiln lock --torch VERSION`"
    else
      throw "kiln: Kiln compiles C++ and CUDA for cpu and cuda, and build.toml has no such backend; build this kernel with Hugging Face's builder";

  # One folder with the variants that `choose` picks: <variant>, or <kernel>/<variant> for several.
  collectWith =
    withCard: choose:
    let
      partOf = kernel: {
        folder = if isAlone then "" else kernel.name;
        source = if withCard then kernel.wholeSource else null;
        variants = keyedBy (variant: variant.name) (buildVariant kernel) (choose kernel);
      };
      parts = filter (part: part.variants != { }) (map partOf kernels);
    in
    if parts == [ ] then
      noRowFits
    else
      needing ([ toolbox.cli ] ++ concatMap (part: attrValues part.variants) parts) (
        toolbox.runWith toolbox.cli "collect" "kernel-variants" {
          inherit parts;
          provenance = import ./provenance.nix self;
        }
      );
  collect = collectWith false;
  listOf = key: field: unique (map (variant: variant.${field}) (concatMap (kernel: kernel.${key}) kernels));
  grouped =
    gather: key: field:
    keyedBy (value: value) (
      value: gather (kernel: filter (variant: variant.${field} == value) kernel.${key})
    ) (listOf key field);

  bundle = collectWith true (kernel: kernel.bundled);
  redistributable = grouped collect "released" "name";
  ci = collect (kernel: kernel.best);

  serving = filter (row: builtins.any (kernel: kernel.serves row) kernels) toolbox.rows;
  rows = if serving != [ ] then serving else if toolbox.rows != [ ] then [ (head toolbox.rows) ] else noRowFits;
  cudaFirst = rows: filter (row: row.backend == "cuda") rows ++ rows;
  defaultRow = head (cudaFirst (filter (row: row.bundleBuild) rows) ++ cudaFirst rows);
  # A shell answers to its row's name, and to that of a variant, for the row that builds it.
  rowsByName =
    keyedBy (variant: variant.name) (variant: if variant.row == null then defaultRow else variant.row) (
      concatMap (kernel: kernel.released) kernels
    )
    // keyedBy (row: row.name) (row: row) rows;

  devShell = row: makeShell row null;
  # A CUDA row tests the CPU variant too, so that the default shell is of use without a GPU.
  testShell =
    row:
    makeShell row (
      collect (
        kernel:
        if kernel.noarch then
          map (variant: variant // { row = if variant.backend == row.backend || variant.backend == "cpu" then row else null; }) kernel.released
        else
          concatMap (kernel.loadedBy row) (unique [ row.backend "cpu" ])
      )
    );
  devShells = mapAttrs (_: devShell) rowsByName;
  testShells = mapAttrs (_: testShell) rowsByName;

  # Null where something is not pinned, so that `kiln lock` can still be fetched to mend that.
  manifestOf =
    parts:
    let
      inherit (needing ([ toolbox.cli ] ++ parts) { }) manifest;
    in
    if (builtins.tryEval (builtins.deepSeq manifest null)).success then manifest else null;
  manifests = {
    kiln = manifestOf [ ];
    default = manifestOf [ bundle (testShell defaultRow) ];
    all = manifestOf (attrValues redistributable ++ attrValues testShells);
    variants = mapAttrs (
      name: shell: manifestOf ([ shell ] ++ optional (redistributable ? ${name}) redistributable.${name})
    ) (if (builtins.tryEval testShells).success then testShells else { });
  };

  # A flake's packages and shells must be derivations, even those that only group others.
  packages = {
    inherit bundle ci;
    default = bundle;
    redistributable = bundle // redistributable;
    backendBundle = bundle // grouped (collectWith true) "bundled" "backend";
    backendCi = ci // grouped collect "best" "backend";
    ci-test = commands.ciTest (testShell defaultRow);
    ciTests = packages.ci-test // mapAttrs (_: commands.ciTest) testShells;
    kernels = toolbox.cli // { meta.mainProgram = "kernels"; };
    kernel-builder = toolbox.cli // { meta.mainProgram = "kernel-builder"; };
  };
  publishing = {
    build-and-copy = commands.buildAndCopy bundle;
    build-and-upload = commands.buildAndUpload bundle;
  };
in
mapAttrs (kind: outputs: import ./refusal.nix kind // { ${system} = outputs; }) {
  packages = packages // (if isAlone then publishing else { });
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
    inherit manifests;
    variants = listOf "released" "name";
    bundleVariants = listOf "bundled" "name";
    archVariants = map (row: row.name) rows;
  };
}
