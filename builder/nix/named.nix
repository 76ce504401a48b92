# The paths that build.toml names, from the kernel's folder, by what a build does with each.
toml:
let
  inherit (import ./util.nix) normalPath;
  inherit (builtins) attrValues concatMap filter isString match split;
  valuesOf = keys: tables: concatMap (table: concatMap (key: table.${key} or [ ]) keys) tables;
  # Whatever may be a path in a flag, as in `-I../common` or `-Wl,--version-script=../exports`.
  wordsOf =
    flag:
    map (
      word:
      let
        joined = match "-(I|L|T|idirafter|imacros|include|iquote|isystem)(.+)" word;
      in
      if joined == null then word else builtins.elemAt joined 1
    ) (filter isString (split "[,=@\"']" flag));
  # Any other entry is a name for `-l`, or that of a CMake library.
  isLibraryFile = entry: match ".*/.*|.*[.](a|o|so)|.*[.]so[.][.0-9]+" entry != null;
  headerLibraries = toml.header-library or { };
  cmakeLibraries = toml.cmake-library or { };
  generators = attrValues (toml.generate or { });
in
# For some of its sections.
tables:
let
  libraries = valuesOf [ "libraries" ] tables;
  foldersOf = name: map (folder: "${headerLibraries.${name}.path}/${folder}") (headerLibraries.${name}.include or [ "." ]);
in
builtins.mapAttrs (_: map normalPath) {
  sources = valuesOf [ "src" ] tables;
  searched =
    valuesOf [ "include" ] tables
    ++ concatMap foldersOf (filter (name: headerLibraries.${name} or { } ? path) (valuesOf [ "depends" ] tables));
  libraries = filter isLibraryFile libraries;
  libraryFolders = valuesOf [ "library-dirs" ] tables;
  cmakeProjects = map (name: cmakeLibraries.${name}.path) (filter (name: cmakeLibraries.${name} or { } ? path) libraries);
  generatorInputs = valuesOf [ "inputs" ] generators;
  # A command's words may be the names of files, which it then reads too.
  commandWords = concatMap (word: [ word ] ++ concatMap (value: value) (filter builtins.isList (split "=(.*)" word))) (
    valuesOf [ "command" ] generators
  );
  generated = valuesOf [ "outputs" ] generators;
  compileWords = concatMap wordsOf (valuesOf [ "c-flags" "cxx-flags" "cuda-flags" ] tables);
  linkWords = concatMap wordsOf (valuesOf [ "link-flags" ] tables ++ valuesOf [ "options" ] (attrValues cmakeLibraries));
}
