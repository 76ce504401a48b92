# The files that a kernel's builds may read, by their paths in the repository, and their kinds.
{ forBuilds, isHeader, ... }:
let
  inherit (import ./util.nix) keyedBy readText;
  inherit (builtins) attrNames filter;
  suffixes = import ./suffixes.nix;
  entries = keyedBy (entry: entry.path) (entry: entry) (filter (entry: entry.type != "directory") forBuilds);
  byBaseName = builtins.groupBy baseNameOf (attrNames entries);
in
suffixes
// rec {
  all = attrNames entries;
  named = baseName: byBaseName.${baseName} or [ ];
  # Both are false for a path that leads through a link to a folder.
  isRegular = file: entries.${file}.type or null == "regular";
  isLink = file: entries.${file}.type or null == "symlink";

  links = filter isLink all;
  headers = filter (file: isRegular file && isHeader entries.${file}) all;
  scripts = filter suffixes.isScript all;

  # The plain form of a path, without `.` and `..`. A `..` at its start is dropped.
  normal = file: builtins.substring 1 (-1) (toString (/. + "/${file}"));
  read = file: readText entries.${file}.file;
  directivesIn = file: entries.${file}.directives;
}
