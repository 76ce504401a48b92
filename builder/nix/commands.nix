# The packages that are programs, for `nix run`.
{ toolbox, kernels }:
let
  inherit (import ./util.nix) needing shellQuote;
  inherit (builtins) concatStringsSep;

  command =
    name: parts: text:
    needing parts (
      toolbox.runScript "write_command" name {
        inherit name;
        text = "#!${toolbox.base}/bin/bash\nset -e\n${text}";
      }
    )
    // {
      meta.mainProgram = name;
    };
  withCli = name: parts: text: command name ([ toolbox.cli ] ++ parts) "unset PYTHONHOME PYTHONPATH\n${text}\n";
  export = name: value: if name == "PATH" then "PATH=${value}:$PATH" else "export ${name}=${shellQuote value}";
in
{
  ciTest =
    shell:
    command "ci-test" [ shell ] ''
      ${concatStringsSep "\n" (builtins.attrValues (builtins.mapAttrs export shell.variables))}
      ${shell.shellHook}
      for folder in ${toString (map (kernel: "${kernel.wholeSource}") kernels)}; do
        [ -d "$folder/tests" ] || continue
        # Status 5 means that no test has the marker.
        (cd "$folder"; python -B -m pytest -p no:cacheprovider -m kernels_ci tests "$@") || {
          status=$?; [ $status = 5 ] || exit $status
        }
      done
    '';
  buildAndCopy =
    bundle: withCli "build-and-copy" [ bundle ] ''exec ${toolbox.cli}/bin/python -P -m kernel_kiln.cli.copy ${bundle} "$@"'';
  buildAndUpload =
    bundle: withCli "build-and-upload" [ bundle ] ''exec ${toolbox.cli}/bin/kiln upload --from ${bundle} "$@"'';
}
