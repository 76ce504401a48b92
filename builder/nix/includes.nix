# Which of a kernel's files a source may read, going by the text of its #include lines.
# No condition is evaluated and no include folder is known, so the answer may hold too many.
files:
let
  inherit (import ./util.nix) keyedBy;
  inherit (builtins) any concatMap filter isString split stringLength substring;
  linkNames = keyedBy baseNameOf (_: true) files.links;

  # Stands for every header, where the text does not say which one is read. No file has this path.
  anyHeader = "/";
  endingIn =
    tail:
    filter (file: file == tail || endsWith "/${tail}" file) (files.named (baseNameOf tail));
  endsWith =
    tail: text:
    stringLength text >= stringLength tail && substring (stringLength text - stringLength tail) (-1) text == tail;
  candidates =
    file:
    { isNext, written }:
    let
      included = substring 1 (-1) written;
      beside = files.normal "${dirOf file}/${included}";
    in
    # A macro gives the name, or a link changes it. Nix cannot tell where a link leads.
    if written == null || any (part: isString part && linkNames ? ${part}) (split "/" included) then
      [ anyHeader ]
    else if substring 0 1 written == "\"" && !isNext && files.isRegular beside then
      [ beside ]
    else
      endingIn (files.normal included);

  # Nix evaluates each value at most once. It cannot recover from reading a binary file, so only
  # files with the suffix of a header or a source are read.
  includedBy = keyedBy (file: file) (
    file:
    if files.isRegular file && files.isCode file then concatMap (candidates file) (files.directivesIn file) else [ anyHeader ]
  ) files.all;
  nodes = map (key: { inherit key; });
in
rec {
  # `roots` and what they lead to, going no further than a file for which `isFollowed` is false.
  # The result is fit only for more roots, since it may hold `anyHeader`.
  reachedThrough =
    isFollowed: roots:
    builtins.catAttrs "key" (builtins.genericClosure {
      startSet = nodes roots;
      operator = { key }: if isFollowed key then nodes (includedBy.${key} or [ anyHeader ]) else [ ];
    });
  # `roots` and all the files that they lead to.
  reachedFrom =
    roots: concatMap (file: if file == anyHeader then files.headers else [ file ]) (reachedThrough (_: true) roots);

  # The files whose names are words of `text`, as in the flag `-include config.h`.
  namedIn =
    text: concatMap files.named (filter isString (split "[[:space:]\"'<>=,;:@()/\\\\]" text));
}
