# A kernel's build.toml, with the types that the other files here rely on. Nix cannot catch a
# type error, so those values are checked first. All else is for Kiln's own reader.
file:
let
  inherit (import ./util.nix) byteOrderMark frameworks keyedBy;
  inherit (builtins) attrNames concatMap filter isAttrs isList isString match;
  toml =
    if builtins.pathExists file then
      builtins.fromTOML (builtins.replaceStrings [ byteOrderMark ] [ "" ] (builtins.readFile file))
    else
      throw "kiln: [config] the flake has no build.toml; if it is there, run `git add` on the kernel's files";

  # A check takes a dotted key and its value, and gives a list of errors.
  expect = expected: holds: key: value: if holds value then [ ] else [ "${key} must be ${expected}" ];
  fits = pattern: value: isString value && match pattern value != null;
  listOf = holds: value: isList value && builtins.all holds value;
  text = expect "a string" isString;
  texts = expect "an array of strings" (listOf isString);
  version = expect ''a version in quotes, such as "12.8"'' (import ./versions.nix).isVersion;
  each =
    checkOf: key: value:
    if isAttrs value then
      concatMap (name: checkOf name "${key}.${name}" value.${name}) (attrNames value)
    else
      [ "${key} must be a table" ];
  table = fields: each (name: fields.${name} or (_: _: [ ]));
  requiring =
    names: check: key: value:
    map (name: "${key}.${name} is missing") (filter (name: isAttrs value && !value ? ${name}) names)
    ++ check key value;

  backends = [ "cann" "cpu" "cuda" "metal" "neuron" "rocm" "tpu" "xpu" ];
  bounds = {
    minver = version;
    maxver = version;
  };
  files = {
    src = texts;
    include = texts;
    c-flags = texts;
    cxx-flags = texts;
    cuda-flags = texts;
    libraries = texts;
    library-dirs = texts;
    link-flags = texts;
  };
  depends = {
    python-depends = texts;
    kernel-depends = expect "an array of tables" (listOf isAttrs);
  };
  general = depends // keyedBy (name: name) (_: table (depends // bounds)) backends // {
    name = expect "2 to 96 lower-case letters, digits and inner dashes" (fits "[a-z][-a-z0-9]{0,94}[a-z0-9]");
    backends = expect "an array with some of: ${toString backends}" (
      value: value != [ ] && listOf (name: builtins.elem name backends) value
    );
    hub = table { repo-id = text; };
  };
  section = files // {
    language = text;
    backend = text;
    depends = texts;
    cuda-minver = version;
    cuda-capabilities = texts;
  };
  stableAbi = key: value: (if isAttrs value then each (_: version) else version) key value;
  frameworkTables = filter (name: toml ? ${name}) frameworks;

  errors =
    requiring [ "name" "backends" ] (table general) "general" (toml.general or { })
    ++ table (files // bounds // { stable-abi = stableAbi; }) "torch" (toml.torch or { })
    ++ table files "tvm-ffi" (toml.tvm-ffi or { })
    ++ each (_: table section) "kernel" (toml.kernel or { })
    ++ each (_: table { path = text; include = texts; }) "header-library" (toml.header-library or { })
    ++ each (_: table { path = text; options = texts; }) "cmake-library" (toml.cmake-library or { })
    ++ each (_: table { command = texts; inputs = texts; outputs = texts; }) "generate" (toml.generate or { })
    ++ expect "there once, such as [torch]" (found: builtins.length found == 1) "a framework table" frameworkTables;
in
if errors == [ ] then
  toml
else
  throw "kiln: [config] in build.toml, ${builtins.concatStringsSep "; " errors}; `kiln check` lists every error with its line"
