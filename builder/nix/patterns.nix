# Wildcards in `src`. Kiln has the last word (project/patterns.py), so too many files do no harm.
let
  inherit (builtins) concatMap filter match replaceStrings;
  signs = [ "\\" "." "+" "(" ")" "[" "{" "^" "$" "|" ];
  regexOf = replaceStrings ([ "**/" "**" "*" "?" ] ++ signs) (
    # A character may take several bytes.
    [ "(.*/)?" ".*" "[^/]*" "[^/]+" ] ++ map (sign: "\\${sign}") signs
  );
in
files:
concatMap (
  entry:
  if match ".*[*?].*" entry == null then [ entry ] else filter (file: match (regexOf entry) file != null) files
)
