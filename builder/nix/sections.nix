# A kernel's sections for one backend, each with only the files that it may read.
# What to compile, and how, is for Kiln to plan.
{
  path,
  toml,
  unusedFolders,
}:
backend:
let
  inherit (import ./util.nix) cleanSource isLitter keyedBy;
  inherit (builtins) any attrNames concatMap elem filter match;
  isCompiled = file: match ".*\\.(cpp|cc|cxx|cu)" file != null;
  # Below the top, a file with no suffix may be a header in the standard library's style.
  isHeader = file: match ".*\\.(cuh|def|h|hh|hpp|hxx|inc|inl|ipp|tcc|tpp)|.*/[^.]*" file != null;
  isScript = file: match "(.*/)?CMakeLists\\.txt|.*\\.cmake" file != null;
  normal = file: builtins.substring 1 (-1) (toString (/. + "/${file}"));

  named = title: table: {
    inherit title;
    src = map normal (table.src or [ ]);
  };
  isForBackend = table: (table.language or "cpp-${table.backend or ""}") == "cpp-${backend}";
  tables = toml.kernel or { };
  sections =
    [ (named "torch" (toml.torch or { })) ]
    ++ map (name: named "kernel.${name}" tables.${name}) (
      filter (name: isForBackend tables.${name}) (attrNames tables)
    );

  # A source can reach any header by a relative path, and a link may lead to headers.
  headersIn =
    prefix:
    let
      kinds = builtins.readDir (path + "/${prefix}");
    in
    concatMap (
      name:
      let
        file = prefix + name;
      in
      if isLitter file || elem file unusedFolders then
        [ ]
      else if kinds.${name} == "directory" then
        headersIn "${file}/"
      else
        filter (_: isHeader file || isScript file || kinds.${name} == "symlink") [ file ]
    ) (attrNames kinds);
  shared =
    [ "build.toml" "kiln.lock" ]
    ++ headersIn ""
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
  throw "kiln: build.toml lists ${builtins.head missing}${if others > 0 then " and ${toString others} more" else ""}, which Nix does not see; run `git add` on new files, or `kiln check` to find a wrong name"
else
  map (section: {
    inherit (section) title;
    source = sourceOf section;
  }) (filter (section: any isCompiled section.src) sections)
