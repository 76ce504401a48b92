# A kernel's compiled sources for one backend, each with only the files that it may read.
# What to compile, and how, is for Kiln to plan.
# Paths are from the repository's top, except for the names of the sources themselves.
{ repository, needed, toml, framework, isFor }:
let
  inherit (import ./util.nix) keyedBy partsOf;
  inherit (builtins) attrNames attrValues concatMap filter groupBy mapAttrs partition toJSON;
  path = repository.top.file;
  files = import ./files.nix needed;
  inherit (import ./includes.nix files) namedIn reachedFrom reachedThrough;
  setOf = keyedBy (file: file) (_: true);
  lines = list: builtins.concatStringsSep "\n" (filter (file: builtins.match ".*\n.*" file == null) list);
  sorted = list: attrNames (setOf list);

  fromTop = file: files.normal "${repository.place}/${file}";
  fromKernel = file: builtins.concatStringsSep "/" (relative (partsOf repository.place) (partsOf file));
  relative =
    from: to:
    if from != [ ] && to != [ ] && builtins.head from == builtins.head to then
      relative (builtins.tail from) (builtins.tail to)
    else
      map (_: "..") from ++ to;
  named = import ./named.nix toml;
  inherit (needed) isGenerated;

  sections = map (table: {
    inherit table;
    src = filter (file: !isGenerated file) (import ./patterns.nix files.all (map fromTop (table.src or [ ])));
    namedByFlags = namedIn (toJSON [ (table.c-flags or [ ]) (table.cxx-flags or [ ]) (table.cuda-flags or [ ]) ]);
  }) ([ toml.${framework} ] ++ attrValues (toml.kernel or { }));
  namedByCMake =
    if files.isRegular (fromTop "CMakeLists.txt") then
      filter (file: files.isCode file && !files.isCompiled file) (namedIn (files.read (fromTop "CMakeLists.txt")))
    else
      [ ];

  folders = sorted (map dirOf (filter files.isRegular (concatMap (section: section.src) sections)));
  # An object's record depends on which headers and folders exist, even if they are not read.
  # So each build gets all their names, and makes placeholders for those that it lacks.
  # The list is not JSON, which takes only names in UTF-8.
  outline = builtins.toFile "kernel-outline" (lines (map (folder: "${folder}/") folders ++ files.headers ++ files.named "build.toml"));

  treeOf = name: (import ./util.nix).treeOf name path;
  # Each source is a store path by itself, so that sources with the same headers share one tree.
  copies = keyedBy (file: file) (file: builtins.path { name = "source-file"; path = path + "/${file}"; }) files.all;
  isCopied = file: files.isRegular file && files.isCompiled file;
in
backend:
let
  built = [ (builtins.head sections) ] ++ filter (section: isFor backend section.table) (builtins.tail sections);
  listed = concatMap (section: section.src) built;
  # Kiln hashes the listed files that are not code, and files of flags, into every object's record.
  common = treeOf "common-files" (
    [ (fromTop "build.toml") ]
    ++ files.scripts
    ++ files.links
    ++ filter (file: !files.isCode file) (listed ++ concatMap (section: section.namedByFlags) built)
  );

  # A source that two sections list is compiled once, with the flags of both.
  listings = groupBy (listing: listing.file) (
    concatMap (section: map (file: { inherit file section; }) (filter files.isCompiled section.src)) built
  );
  # A source, the sources that it includes, and the headers that those name themselves.
  startOf =
    file: owners:
    let
      # A link may lead to any source.
      itself = if files.isRegular file then [ file ] else [ file ] ++ filter isCopied files.all;
      roots = itself ++ namedByCMake ++ concatMap (owner: owner.section.namedByFlags) owners;
      reached = partition isCopied (reachedThrough isCopied roots);
    in
    rec {
      sources = reached.right;
      headers = sorted reached.wrong;
      key = lines headers;
    };
  starts = mapAttrs startOf listings;
  # Hundreds of sources may start from the same headers, which are then followed only once.
  rests = keyedBy (start: start.key) (start: restOf start.headers) (attrValues starts);
  restOf =
    headers:
    let
      reached = partition isCopied (reachedFrom headers);
    in
    {
      sources = reached.right;
      # The links are in `common`.
      tree = treeOf "source-headers" (filter files.isRegular reached.wrong);
    };
  inputsOf =
    file: start:
    let
      rest = rests.${start.key};
      sources = start.sources ++ rest.sources;
    in
    {
      inherit outline;
      file = fromKernel file;
      isDeviceCode = files.isDeviceCode file;
      trees = [ common rest.tree ];
      files = keyedBy (source: source) (source: copies.${source}) sources;
      # The record also notes which folders have a file with the name of a source.
      namesakes = filter files.isRegular (concatMap (source: files.named (baseNameOf source)) sources);
    };

  missing = filter (file: !builtins.pathExists (path + "/${file}")) (listed ++ filter isPlain otherInputs);
  otherInputs = map fromTop (
    filter (file: builtins.match ".*/.*" file != null) paths.libraries ++ paths.generatorInputs ++ paths.cmakeProjects
  );
  isPlain = file: builtins.match ".*[*?].*" file == null && !isGenerated file;
  others = builtins.length missing - 1;
  paths = named (map (section: section.table) built);
  isOutside = file: builtins.any (step: step ? out) (repository.follow repository.kernel file);
  # An absolute folder is no error, since a build often finds what it needs in the toolchain.
  outside =
    filter (file: builtins.match "/.*" file != null) (paths.sources ++ paths.libraries ++ paths.cmakeProjects ++ paths.generatorInputs)
    ++ filter isOutside (paths.sources ++ paths.libraries ++ paths.generatorInputs)
    ++ filter (folder: isOutside "${folder}/.") (paths.searched ++ paths.libraryFolders ++ paths.cmakeProjects);
in
if outside != [ ] then
  throw "kiln: [outside-repository] build.toml names ${builtins.head outside}, which leads out of the flake's repository; move it into the repository, and run `git add` on it"
else if missing != [ ] then
  throw "kiln: [missing-source] build.toml lists ${fromKernel (builtins.head missing)}${if others > 0 then " and ${toString others} more" else ""}, which Nix does not see; run `git add` on new files, or `kiln check` to find a wrong name"
# A subproject gives the sources flags that only the last step knows.
else if toml.cmake-library or { } != { } then
  { }
else
  keyedBy (source: source.file) (source: source) (attrValues (mapAttrs inputsOf starts))
