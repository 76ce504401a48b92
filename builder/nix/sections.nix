# A kernel's sections for one backend, each with only the files that it may read.
# What to compile, and how, is for Kiln to plan.
{ path, toml, framework, isFor, unusedFolders }:
backend:
let
  inherit (import ./util.nix) backendTable cleanSource isLitter keyedBy;
  inherit (builtins) any attrNames concatMap elem filter match;
  suffixes = [ ".cpp" ".cc" ".cxx" ] ++ concatMap (entry: attrNames entry.languages) (builtins.attrValues backendTable);
  isCompiled = file: any (suffix: match ".*\\${suffix}" file != null) suffixes;
  # Below the top, a file with no suffix may be a header in the standard library's style.
  isHeader = file: match ".*\\.(cuh|def|h|hh|hpp|hxx|inc|inl|ipp|tcc|tpp)|.*/[^.]*" file != null;
  isScript = file: match "(.*/)?CMakeLists\\.txt|.*\\.cmake" file != null;
  normal = file: builtins.substring 1 (-1) (toString (/. + "/${file}"));

  sectionOf = title: table: {
    inherit title;
    src = import ./patterns.nix (attrNames fileTypes) (map normal (table.src or [ ]));
  };
  tables = toml.kernel or { };
  sections =
    [ (sectionOf framework toml.${framework}) ]
    ++ map (name: sectionOf "kernel.${name}" tables.${name}) (
      filter (name: isFor backend tables.${name}) (attrNames tables)
    );

  filesIn =
    prefix:
    let
      here = builtins.readDir (path + "/${prefix}");
    in
    concatMap (
      name:
      let
        file = prefix + name;
      in
      if isLitter file || elem file unusedFolders then
        [ ]
      else if here.${name} == "directory" then
        filesIn "${file}/"
      else
        [ { name = file; value = here.${name}; } ]
    ) (attrNames here);
  fileTypes = builtins.listToAttrs (filesIn "");
  # A source can reach any header by a relative path, and a link may lead to headers.
  shared =
    [ "build.toml" ]
    ++ filter (file: isHeader file || isScript file || fileTypes.${file} == "symlink") (attrNames fileTypes)
    ++ filter (file: !isCompiled file) (concatMap (section: section.src) sections);

  # Other folders stay out, or making one would change every section.
  withParents = file: if file == "." || file == "" then [ ] else [ file ] ++ withParents (dirOf file);
  sourceOf =
    section:
    let
      kept = keyedBy (file: file) (_: true) (concatMap withParents (shared ++ section.src));
    in
    cleanSource "section-source" path (file: kept ? ${builtins.unsafeDiscardStringContext file});
  missing = filter (file: !builtins.pathExists (path + "/${file}")) (concatMap (section: section.src) sections);
  others = builtins.length missing - 1;
in
if missing != [ ] then
  throw "kiln: [missing-source] build.toml lists ${builtins.head missing}${if others > 0 then " and ${toString others} more" else ""}, which Nix does not see; run `git add` on new files, or `kiln check` to find a wrong name"
else
  map (section: {
    inherit (section) title;
    source = sourceOf section;
  }) (filter (section: any isCompiled section.src) sections)
