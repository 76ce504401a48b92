# The entries of a repository that a kernel's builds may read: its own, and those that it shares.
# Nothing else is among them, so that an edit to one kernel builds no other again.
{
  repository,
  # What build.toml names in the sections that Kiln compiles, and in the others.
  named,
  otherSources,
  # The Python package, and the folders to leave out, in the kernel's folder.
  package,
  unusedFolders,
}:
let
  inherit (import ./util.nix) isBuildOutput isHidden normalPath optional readText;
  inherit (import ./suffixes.nix) hasHeaderSuffix isCode isScript;
  inherit (builtins) any attrValues catAttrs concatMap elem filter isString match split substring;
  inherit (repository) follow kernel place;
  # A kernel at the top has every file already, so nothing need be read to find more.
  canShare = place != "";

  isOwn = entry: entry.path == place || entry.parent != null && isOwn entry.parent;
  isKernel = entry: entry.listing ? "build.toml" && (entry.path == place || !isOwn entry);
  # As project/patterns.py has it. Builds leave files in these, and links to what they made.
  isTop = entry: isKernel entry || entry.path == "" || substring 0 (builtins.stringLength entry.path + 1) place == "${entry.path}/";
  isLitter = entry: isHidden entry.name || isTop entry.parent && isBuildOutput entry.name;
  isUnused = entry: entry.parent.path == place && elem entry.name unusedFolders;
  isEnvironment = entry: !isOwn entry && any (mark: entry.listing ? ${mark}) [ "CMakeCache.txt" "conda-meta" "pyvenv.cfg" ];
  visible = folder: filter (entry: !(isLitter entry || isUnused entry || isEnvironment entry)) (attrValues folder.children);
  # Below the top, a file with no suffix may be a header in the standard library's style.
  isHeader = entry: hasHeaderSuffix entry.name || match "[^.]*" entry.name != null && !isTop entry.parent;

  # A need is an entry and a use, which says what else the entry brings with it:
  #   alone           nothing
  #   read            what a compiler would include from it
  #   headers         the headers in it; with "read headers", what those include too
  #   own             all that is in it, and the headers behind its links
  #   whole           all that is in it; with "strictly whole", what any link leads to
  #   project         the whole folder, and what its CMakeLists.txt mentions, as a `script`
  need = use: entry: {
    inherit use entry;
    key = "${use}:${entry.path}";
  };
  needsAt = use: steps: map (need use) (catAttrs "end" steps) ++ map (need "alone") (catAttrs "passed" steps);
  matching = repository.matching visible kernel;
  # A word of a flag or a script may be a folder's name by chance.
  mentionedFrom =
    folder:
    concatMap (
      word:
      filter (step: !step ? end || match ".*/.*|[.][.]" word != null || !(isLitter step.end || isUnused step.end)) (
        if match "[./]?" word == null then follow folder word else [ ]
      )
    );
  # What follows a variable, such as ${CMAKE_CURRENT_SOURCE_DIR}, is taken from the script's folder.
  wordsOf = script: filter isString (split "#[^\n]*|[}]/|[[:space:]\"'(),;=<>]" (readText script.file));
  mentionedIn = script: mentionedFrom script.parent (wordsOf script);
  scriptOf = folder: filter (entry: entry.type == "regular") (catAttrs "end" (follow folder "CMakeLists.txt"));

  toFolders = filter (step: step.end.type or "" == "directory");
  toFiles = filter (step: step.end.type or "" != "directory");
  sources = concatMap matching named.sources;
  inFlags = mentionedFrom kernel named.compileWords;
  # With "/." a link at the end is followed too.
  foldersAt = concatMap (folder: follow kernel "${folder}/.");
  searched = foldersAt ([ "csrc" ] ++ named.searched) ++ toFolders (inFlags ++ concatMap mentionedIn (scriptOf kernel));
  # Kiln records the names of the headers in these too.
  listed = catAttrs "end" searched ++ map (source: source.parent) (catAttrs "end" (toFiles sources));
  anyHeader = map (need "read headers") ([ kernel ] ++ listed);

  includeFolders = entry: [ entry.parent kernel ] ++ catAttrs "end" searched;
  includedBy =
    entry:
    concatMap (
      { written, ... }:
      if written == null then
        anyHeader
      else
        needsAt "read" (concatMap (folder: follow folder (substring 1 (-1) written)) (includeFolders entry))
    ) entry.directives;
  ofFile =
    use: entry:
    if use == "script" then
      concatMap ofMention (mentionedIn entry)
    else if !canShare || use != "read" && use != "read headers" then
      [ ]
    else if isCode entry.name then
      includedBy entry
    else
      # It may be binary, and then Nix cannot read it.
      anyHeader ++ optional (isHeader entry) (need "read headers" entry.parent);
  ofMention =
    step:
    if !step ? end then
      needsAt "alone" [ step ]
    else if step.end.type == "regular" then
      [ (need (if isScript step.end.name then "script" else "read") step.end) ]
    else
      [ (need "project" step.end) ];

  ofFolder =
    use: folder:
    let
      children = filter (entry: !isKernel entry) (visible folder);
      # Links at the top lead to releases and data sets, which can be very large.
      isFollowed = entry: entry.type == "directory" || entry.type == "symlink" && !isTop folder;
    in
    if use == "headers" || use == "read headers" then
      map (need use) (filter (entry: isFollowed entry || isHeader entry) children)
    else if use == "project" then
      [ (need "whole" folder) ] ++ map (need "script") (scriptOf folder)
    else if use == "own" || use == "whole" && folder.path == place then
      map (entry: need (if entry.type == "directory" then "own" else if isFollowed entry then "headers" else "alone") entry) children
    else if use == "whole" || use == "strictly whole" then
      map (need use) children
    else
      [ ];

  # A chain of links may pass through these.
  sharedLinks = filter (entry: entry.type == "symlink" && !inKernel entry && !isLitter entry) repository.searched;
  inKernel = entry: entry != null && (isKernel entry || inKernel entry.parent);
  ofLink =
    use: link:
    let
      # Any other link may be broken, and do no harm unless Nix reads it.
      isForBuilds = isCode link.name || match ".*[.](py|cmake|a|so)" link.name != null;
      isRead = use == "read" || use == "strictly whole" || use == "whole" && isForBuilds;
      targets = link.targets.folders ++ (if isRead then link.targets.files else [ ]);
      # The includes of a linked file start beside the link.
      besideLink = if use == "read" then map (target: target // { inherit (link) parent; }) link.targets.files else [ ];
    in
    if !canShare then
      [ ]
    else
      (if use == "alone" then [ ] else map (need use) targets ++ concatMap (ofFile use) besideLink) ++ map (need "alone") sharedLinks;

  closure =
    needs:
    catAttrs "entry" (builtins.genericClosure {
      startSet = needs;
      operator =
        { use, entry, ... }:
        {
          directory = ofFolder;
          regular = ofFile;
          symlink = ofLink;
        }.${entry.type} or (_: _: [ ]) use entry;
    });
  # A library finds those that it needs beside it, and often has links for its other names.
  librariesIn = folder: filter (entry: match ".*[.](a|so([.][.0-9]+)?)" entry.name != null) (attrValues folder.children);
  libraries = concatMap (follow kernel) named.libraries;
  inLinkFlags = mentionedFrom kernel named.linkWords;
  libraryFolders = foldersAt named.libraryFolders ++ inLinkFlags;
  isSharedLibrary = entry: match ".*[.]so[.0-9]*" entry.name != null;
  besideLibraries = catAttrs "parent" (filter isSharedLibrary (catAttrs "end" (libraries ++ inLinkFlags)));
  commandFiles = toFiles (concatMap (follow kernel) named.commandWords);

  found = closure (
    [ (need "own" kernel) ]
    ++ needsAt "strictly whole" (follow kernel package)
    ++ needsAt "read" (sources ++ inFlags)
    ++ needsAt "alone" (concatMap matching otherSources ++ libraryFolders ++ searched)
    ++ needsAt "whole" (toFiles inLinkFlags)
    ++ map (need "headers") listed
    ++ needsAt "strictly whole" (libraries ++ concatMap matching named.generatorInputs ++ commandFiles)
    ++ map (need "whole") (concatMap librariesIn (catAttrs "end" libraryFolders ++ besideLibraries))
    ++ needsAt "project" (foldersAt named.cmakeProjects)
    ++ map (need "script") (scriptOf kernel)
  );
  # Kiln's search of a folder leaves out the kernels in it, which it knows by their build.toml.
  isSearched = folder: folder != null && (any (entry: entry.path == folder.path) listed || isSearched folder.parent);
  marksAbove =
    entry:
    if entry.parent == null then
      [ ]
    else
      optional (isKernel entry && isSearched entry.parent) entry.children."build.toml" ++ marksAbove entry.parent;
  # The last step writes these. Those of a development build could be stale, and would be refused.
  generated = map (output: normalPath "./${place}/${output}") named.generated;
  isGenerated = file: elem file (import ./patterns.nix [ file ] generated);
in
{
  inherit isGenerated isHeader;
  forBuilds = filter (entry: !isGenerated entry.path) found ++ concatMap marksAbove (filter (entry: !isOwn entry) found);
  forTests = closure (needsAt "whole" (concatMap (follow kernel) unusedFolders));
}
