# The #include lines of a file, and their like. No condition is evaluated.
# Each has `written`: the name with its opening mark, or null if a macro gives it.
name: file:
let
  inherit (import ./util.nix) byteOrderMark readText;
  inherit (builtins) elemAt filter head isList isString split stringLength substring;
  blank = "[ \t]*";
  # A string literal escapes its quotes, as in asm(".incbin \"name\"").
  quoted = "\\\\?([\"<][^\">\n\\\\]*)";
  # Groups 3, 4, 6 and 7, counted from 0, capture a name with its opening mark. An #include may have none.
  directive = builtins.concatStringsSep "|" [
    "([\n\r]|[*]/)${blank}#${blank}(include_next|include|import|embed)${blank}(${quoted})?"
    "__has_include${blank}[(]${blank}${quoted}"
    "[.]inc(bin|lude)${blank}${quoted}"
    # A macro for an #include that leaves the folder.
    "#${blank}define[ \t]+[A-Za-z0-9_]+[ \t]+([\"<][.][.]/[^\">\n]*)"
  ];
  text = readText file;
  markLength = stringLength byteOrderMark;
  start = if substring 0 markLength text == byteOrderMark then markLength else 0;
  found = builtins.addErrorContext "kiln: while following the includes of ${name}; save it as UTF-8, without NUL bytes" (
    split directive "\n${substring start (-1) text}"
  );
in
map (groups: {
  isNext = elemAt groups 1 == "include_next";
  written = head (filter isString (map (elemAt groups) [ 3 4 6 7 ]) ++ [ null ]);
}) (filter isList found)
