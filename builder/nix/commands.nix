# The packages that are programs, for `nix run`, and the run of the tests, for `nix flake check`.
{ toolbox, kernels }:
let
  inherit (import ./util.nix) system needing shellQuote;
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
  enter = shell: ''
    ${concatStringsSep "\n" (builtins.attrValues (builtins.mapAttrs export shell.variables))}
    ${shell.shellHook}
  '';
in
{
  # A derivation that fails unless the tests of `tested` pass in `shell`. It writes their report.
  testRun =
    shell: tested:
    needing [ shell ] (derivation {
      inherit system;
      name = "kernel-tests";
      builder = "${toolbox.base}/bin/bash";
      PATH = "${toolbox.base}/bin";
      args = [
        "-ec"
        ''
          export HOME=$PWD USER=builder HF_HUB_OFFLINE=1
          ${enter shell}
          mkdir "$out"
          ${concatStringsSep "\n" (
            map (kernel: ''
              python -B ${toolbox.scripts}/copy_source.py ${kernel.wholeSource} ${kernel.name}
              (cd ${kernel.name}/${shellQuote kernel.place}; python -m pytest --junitxml="$out/${kernel.name}.xml" tests)
            '') tested
          )}
        ''
      ];
    });
  # Only `kiln`, so that a profile gains no second `python` or `pytest`.
  kiln = withCli "kiln" [ ] ''exec ${toolbox.cli}/bin/kiln "$@"'';
  ciTest =
    shell:
    command "ci-test" [ shell ] ''
      ${enter shell}
      for folder in ${toString (map (kernel: "${kernel.wholeSource}/${shellQuote kernel.place}") kernels)}; do
        [ -d "$folder/tests" ] || continue
        # Status 5 means that no test has the marker.
        (cd "$folder"; python -B -m pytest -p no:cacheprovider -m kernels_ci tests "$@") || {
          status=$?; [ $status = 5 ] || exit $status
        }
      done
    '';
  buildAndCopy =
    bundle: withCli "build-and-copy" [ bundle ] ''exec ${toolbox.cli}/bin/python -P -m kernel_kiln.cli.nix.copy ${bundle} "$@"'';
  buildAndUpload =
    bundle: withCli "build-and-upload" [ bundle ] ''exec ${toolbox.cli}/bin/kiln upload --from ${bundle} "$@"'';
}
