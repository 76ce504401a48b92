# The addresses in a kernel's lock. Under `--impure`, conda's and pip's variables replace them.
lock:
let
  recorded = lock.mirrors or { };
  # Anybody on the machine can read a derivation.
  withoutPassword =
    url:
    let
      parts = builtins.match "([a-z]+://)[^/]*@(.*)" url;
    in
    if parts == null then url else builtins.concatStringsSep "" parts;
  words = text: builtins.filter (part: builtins.isString part && part != "") (builtins.split "[[:space:]]+" text);
  from =
    variable: settingsFor:
    let
      urls = map withoutPassword (words (builtins.getEnv variable));
    in
    if urls == [ ] then { } else settingsFor urls;
in
recorded
// from "CONDA_CHANNEL_ALIAS" (urls: {
  conda-forge = "${builtins.head (builtins.match "(.*[^/])/*" (builtins.head urls))}/conda-forge";
})
// from "PIP_INDEX_URL" (urls: {
  index-url = builtins.head urls;
  extra-index-url = [ ];
  find-links = [ ];
  no-index = false;
  files = { };
})
// from "PIP_EXTRA_INDEX_URL" (urls: { extra-index-url = urls; })
// from "KILN_TORCH_INDEX" (urls: { torch-index = builtins.head urls; })
