# The versions of build.toml, read as `Version.declared` in util/versions.py reads them.
let
  number = "[+]?0*([1-9][0-9]{0,8}|0)";
  spaces = "[ \t\r\n]*";
  parts = builtins.match "${spaces}${number}([.]${number}([.][+]?[0-9]+)*)?${spaces}";
in
{
  isVersion = value: builtins.isString value && parts value != null;
  # Always two numbers, as toolchains have: "13" is "13.0", and "2.9.1" is "2.9".
  release =
    text:
    let
      major = builtins.elemAt (parts text) 0;
      minor = builtins.elemAt (parts text) 2;
    in
    "${major}.${if minor == null then "0" else minor}";
}
