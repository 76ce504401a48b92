# The files of a kernel that a compiler may read, by their paths in its folder, and their kinds.
{ path, unusedFolders }:
let
  inherit (import ./util.nix) backendTable isLitter;
  inherit (builtins) any attrNames attrValues concatMap elem filter match;
  deviceSuffixes = concatMap (entry: attrNames entry.languages) (attrValues backendTable);
  hasSuffix = suffixes: file: any (suffix: match ".*\\${suffix}" file != null) suffixes;
  hasHeaderSuffix = file: match ".*\\.(cuh|def|h|hh|hpp|hxx|inc|inl|ipp|tcc|tpp)" file != null;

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
  types = builtins.listToAttrs (filesIn "");
  byBaseName = builtins.groupBy baseNameOf (attrNames types);
in
rec {
  all = attrNames types;
  named = baseName: byBaseName.${baseName} or [ ];
  # Both are false for a path that leads through a link to a folder.
  isRegular = file: types.${file} or null == "regular";
  isLink = file: types.${file} or null == "symlink";

  isDeviceCode = hasSuffix deviceSuffixes;
  isCompiled = hasSuffix ([ ".cpp" ".cc" ".cxx" ] ++ deviceSuffixes);
  isCode = file: hasHeaderSuffix file || isCompiled file;

  links = filter isLink all;
  # Below the top, a file with no suffix may be a header in the standard library's style.
  headers = filter (file: isRegular file && (hasHeaderSuffix file || match ".*/[^.]*" file != null)) all;
  scripts = filter (file: match "(.*/)?CMakeLists\\.txt|.*\\.cmake" file != null) all;

  # The plain form of a path, without `.` and `..`. A `..` at its start is dropped.
  normal = file: builtins.substring 1 (-1) (toString (/. + "/${file}"));
  # The string would otherwise depend on whatever store paths the file mentions.
  read = file: builtins.unsafeDiscardStringContext (builtins.readFile (path + "/${file}"));
}
