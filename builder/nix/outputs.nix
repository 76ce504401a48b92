# The flake outputs for the kernels in `folders` of `root`.
{
  root,
  folders ? [ "." ],
  self ? { },
  doGetKernelCheck ? true,
  checkInputs ? _: [ ],
  callerFile ? null,
  torchVersions ? entries: entries,
  crossSystems ? [ ],
  fetchPython ? null,
  shellPackages ? [ ],
  # See repository.nix.
  checkout ? null,
}@arguments:
let
  inherit (import ./util.nix) system compiledBackends described hasToolkit keyedBy needing optional unique;
  inherit (builtins) attrValues concatMap filter head mapAttrs;
  isSingleKernel = folders == [ "." ];
  # Each kernel is built with the pins of its own lock. Shells and commands take the first lock.
  lockOf = folder: root + "/${folder}/kiln.lock";
  toolboxWith = lockFile: import ./toolbox.nix { inherit fetchPython torchVersions crossSystems lockFile; };
  locked = filter (folder: builtins.pathExists (lockOf folder)) folders;
  lockedToolboxes = keyedBy (folder: folder) (folder: toolboxWith (lockOf folder)) locked;
  plainToolbox = toolboxWith null;
  toolboxOf = folder: lockedToolboxes.${folder} or plainToolbox;
  toolbox = toolboxOf (head (locked ++ folders));
  kernels = map (
    folder:
    let
      kernel = import ./kernel.nix { inherit root folder checkout; } // { toolbox = toolboxOf folder; };
    in
    kernel // import ./systems.nix kernel
  ) folders;
  namesakes = filter (group: builtins.length group > 1) (attrValues (builtins.groupBy (kernel: kernel.name) kernels));
  buildVariant = import ./variant.nix { inherit doGetKernelCheck; };
  commands = import ./commands.nix { inherit toolbox kernels; };
  makeShell = import ./shell.nix {
    inherit toolbox kernels;
    shellPackages = derivations "shellPackages" shellPackages;
    # A flake's own packages stand beside the pinned ones, each of which is a list of layers.
    checkPackagesOf = toolchain: concatMap (
      input: if builtins.isList input then input else derivations "pythonCheckInputs" [ input ]
    ) (checkInputs (toolchain.packages.setFor callerFile));
  };
  derivations =
    argument: values:
    if builtins.isList values && builtins.all (value: value ? outPath) values then
      values
    else
      throw "kiln: [flake-setting] ${argument} must give a list of packages; in flake.nix, write each without quotes";
  noToolchainFits =
    if builtins.any (kernel: kernel.isBuilt) kernels then
      throw "kiln: [no-toolchain] no pinned toolchain (${toString (builtins.catAttrs "name" toolbox.toolchains)}) fits the backends and version bounds in build.toml; change those, or add one with `kiln lock --torch VERSION`"
    else
      throw "kiln: [unsupported-backend] Kiln compiles for ${builtins.concatStringsSep " and " compiledBackends}, and build.toml has no such backend; build this kernel with Hugging Face's builder";

  # By name. Each variant may reuse the device code of the first one that has the same toolkit.
  buildTogether =
    kernel: variants:
    let
      builds = keyedBy (variant: variant.name) (variant: buildVariant kernel variant (earlierFor variant)) variants;
      toolkitOf =
        variant:
        if !kernel.noarch && hasToolkit variant.backend then (variant.toolchain.compilers true).variables.CUDA_HOME else null;
      earlierFor =
        variant:
        let
          first = head (filter (other: toolkitOf other == toolkitOf variant) variants);
        in
        if toolkitOf variant == null || first.name == variant.name then null else builds.${first.name};
    in
    builds;

  # One folder with the variants that `choose` picks: <variant>, or <kernel>/<variant> for several.
  collectWith =
    withCard: choose:
    let
      partOf = kernel: {
        folder = if isSingleKernel then "" else kernel.name;
        source = if withCard then "${kernel.wholeSource}/${kernel.place}" else null;
        variants = buildTogether kernel (choose kernel);
      };
      parts = filter (part: part.variants != { }) (map partOf kernels);
    in
    if namesakes != [ ] then
      throw "kiln: [config] ${builtins.concatStringsSep " and " (builtins.catAttrs "folder" (head namesakes))} are both named ${(head (head namesakes)).name}; change general.name in one"
    else if parts == [ ] then
      noToolchainFits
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

  supportedOf = filter (toolchain: builtins.any (kernel: kernel.supports toolchain) kernels);
  supported = supportedOf toolbox.toolchains;
  crossSupported = mapAttrs (_: supportedOf) toolbox.crossToolchains;
  newest = if toolbox.toolchains == [ ] then noToolchainFits else [ (head toolbox.toolchains) ];
  toolchains = if supported == [ ] then newest else supported;
  withBackend = candidates: backend: filter (toolchain: toolchain.backend == backend) candidates;
  # A bundled one if there is any, and of those the one with the preferred backend.
  bestOf =
    candidates:
    let
      bundled = filter (toolchain: toolchain.bundleBuild) candidates;
    in
    head (concatMap (withBackend (if bundled == [ ] then candidates else bundled)) compiledBackends);
  defaultToolchain = bestOf toolchains;
  # A shell can be chosen by its toolchain's name, or by that of a variant which the toolchain builds.
  builderOf = variant: if variant.toolchain == null then defaultToolchain else variant.toolchain;
  toolchainsByName =
    keyedBy (variant: variant.name) builderOf (concatMap (kernel: kernel.released) kernels)
    // keyedBy (toolchain: toolchain.name) (toolchain: toolchain) (toolchains ++ builtins.concatLists (attrValues crossSupported));

  devShell = toolchain: makeShell toolchain null;
  # A CUDA toolchain tests the CPU variant too, so that the default shell is of use without a GPU.
  testShell =
    toolchain:
    let
      loadable = unique [ toolchain.backend "cpu" ];
      withLoader = variant: variant // { toolchain = if builtins.elem variant.backend loadable then toolchain else null; };
      variantsOf =
        kernel: if kernel.noarch then map withLoader kernel.released else concatMap (kernel.loadedBy toolchain) loadable;
    in
    makeShell toolchain (collect variantsOf);
  # Under the emulator, a shell only tests.
  crossNames = filter (name: toolchainsByName.${name}.isCross) (builtins.attrNames toolchainsByName);
  devShells = mapAttrs (_: devShell) (removeAttrs toolchainsByName crossNames);
  testShells = mapAttrs (_: testShell) toolchainsByName;

  # Null where something is not pinned, so that `kiln lock` can still be fetched to fix that.
  manifestOf =
    parts:
    let
      inherit (needing ([ toolbox.cli ] ++ parts) { }) manifest;
    in
    if (builtins.tryEval (builtins.deepSeq manifest null)).success then manifest else null;
  manifests = {
    inherit (toolbox) mirrors;
    kiln = manifestOf [ ];
    default = manifestOf [ bundle (testShell defaultToolchain) ];
    all = manifestOf (attrValues redistributable ++ attrValues testShells);
    variants = mapAttrs (
      name: shell: manifestOf ([ shell ] ++ optional (redistributable ? ${name}) redistributable.${name})
    ) (if (builtins.tryEval testShells).success then testShells else { });
  };

  # The sandbox has no GPU, and cannot reach the Hub for the kernels that one depends on.
  testsWith =
    name: candidates:
    let
      cpuToolchains = withBackend candidates "cpu";
      toolchain = bestOf cpuToolchains;
      isTestable = kernel: kernel.hasTests && kernel.supports toolchain && kernel.generalList "kernel-depends" "cpu" == [ ];
      testable = if cpuToolchains == [ ] then [ ] else filter isTestable kernels;
      value = described "The kernel's tests, on the CPU" (
        commands.testRun (testShell toolchain) testable // { toolchain = toolchain.name; }
      );
    in
    optional (testable != [ ]) { inherit name value; };
  tests = builtins.listToAttrs (
    testsWith "tests" supported ++ builtins.concatLists (attrValues (mapAttrs (name: testsWith "tests-${name}") crossSupported))
  );

  # A flake's packages and shells must be derivations, even those that only group others.
  packages = {
    default = described "The release variants of the bundle" bundle;
    ci-test = described "Runs the tests that are marked kernels_ci" (commands.ciTest (testShell defaultToolchain));
    ciTests = described "ci-test, under each toolchain by name" (packages.ci-test // mapAttrs (_: commands.ciTest) testShells);
    kiln = described "The kiln command" commands.kiln;
    kernels = described "The kernels command" (toolbox.cli // { meta.mainProgram = "kernels"; });
    kernel-builder = described "The kiln command, by its second name" (toolbox.cli // { meta.mainProgram = "kernel-builder"; });
  };
  variants = {
    bundle = packages.default;
    ci = described "The newest variant of each backend" ci;
    redistributable = described "Each release variant by name" (bundle // redistributable);
    backendBundle = described "Each backend's part of the bundle" (bundle // grouped (collectWith true) "bundled" "backend");
    backendCi = described "Each backend's newest variant" (ci // grouped collect "best" "backend");
  };
  # The outputs that each kernel would have in a flake of its own.
  pathOf = folder: if folder == "." then root else root + "/${folder}";
  outputsOf = folder: import ./outputs.nix (arguments // { root = pathOf folder; folders = [ "." ]; });
  bundleOf = kernel: (outputsOf kernel.folder).packages.${system}.default;
  perKernel.kernelBundle = described "Each kernel's bundle by name" (bundle // keyedBy (kernel: kernel.name) bundleOf kernels);
  # For Kiln's commands. The name of an attribute in a flake's URL cannot be just any text.
  keyOf = folder: "at-${builtins.hashString "sha256" (import ./repository.nix { path = pathOf folder; inherit checkout; }).place}";
  publishing = {
    build-and-copy = described "Copies the bundle to build/" (commands.buildAndCopy bundle);
    build-and-upload = described "Uploads the bundle to the Kernel Hub" (commands.buildAndUpload bundle);
  };
in
mapAttrs (kind: outputs: import ./refusal.nix kind // { ${system} = outputs; }) {
  packages = packages // variants // (if isSingleKernel then publishing else perKernel);
  devShells = {
    default = described "The pinned tools, to build and test in build/" (devShell defaultToolchain);
    test = described "The pinned tools, with the kernel as Nix built it" (testShell defaultToolchain);
    devShells = described "The development shell of each toolchain and variant" (devShell defaultToolchain // devShells);
    testShells = described "The test shell of each toolchain and variant" (testShell defaultToolchain // testShells);
  };
  apps = {
    default = described "The kiln command" {
      type = "app";
      program = "${toolbox.cli}/bin/kiln";
    };
    fetch = described "Downloads the pinned files with your own settings" (import ./fetch-app.nix manifests);
  };
}
// {
  checks.${system} = { build = variants.ci; } // tests;
  legacyPackages.${system} = {
    inherit manifests;
    kernelOutputs = keyedBy keyOf outputsOf folders;
    variants = listOf "released" "name";
    bundleVariants = listOf "bundled" "name";
    archVariants = map (toolchain: toolchain.name) toolchains;
  };
}
