# What the name of a file says about its kind.
let
  inherit (import ./util.nix) backendTable;
  inherit (builtins) any attrNames attrValues concatMap match;
  deviceSuffixes = concatMap (entry: attrNames entry.languages) (attrValues backendTable);
  hasSuffix = suffixes: file: any (suffix: match ".*\\${suffix}" file != null) suffixes;
in
rec {
  hasHeaderSuffix = file: match ".*\\.(cuh|def|h|hh|hpp|hxx|inc|inl|ipp|tcc|tpp)" file != null;
  isDeviceCode = hasSuffix deviceSuffixes;
  isCompiled = hasSuffix ([ ".cpp" ".cc" ".cxx" ".c" ".s" ".S" ] ++ deviceSuffixes);
  isCode = file: hasHeaderSuffix file || isCompiled file;
  isScript = file: match "(.*/)?CMakeLists\\.txt|.*\\.cmake" file != null;
}
