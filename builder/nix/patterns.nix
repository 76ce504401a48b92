# Wildcards in `src`. Kiln matches them again (project/patterns.py), so too many files do no harm.
let
  inherit (builtins) concatMap filter match replaceStrings;
  special = [ "\\" "." "+" "(" ")" "[" "{" "^" "$" "|" ];
  regexOf = replaceStrings ([ "**/" "**" "*" "?" ] ++ special) (
    # A character may take several bytes.
    [ "(.*/)?" ".*" "[^/]*" "[^/]+" ] ++ map (character: "\\${character}") special
  );
in
files:
concatMap (
  entry:
  if match ".*[*?].*" entry == null then [ entry ] else filter (file: match (regexOf entry) file != null) files
)
