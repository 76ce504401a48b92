# One pinned file, as a fixed-output derivation. `nix run .#fetch` makes the same store paths.
{ pins, fetchPython }:
let
  inherit (import ./util.nix) system kilnSource;
  fetch = "${kilnSource}/builder/nix/fetch";

  withHostPython = {
    builder = "/bin/sh";
    args = [
      "-c"
      ''
        command -v python3 >/dev/null && exec python3 "$0" --derivation
        echo "kiln: error: Nix cannot download $name here; run 'nix run .#fetch' first" >&2
        exit 1
      ''
      fetch
    ];
  };
  withGivenPython = {
    builder = fetchPython;
    PYTHONEXECUTABLE = fetchPython;
    args = [
      fetch
      "--derivation"
    ];
  };

  source =
    pin:
    let
      unpacked = pin ? narSha256;
    in
    derivation (
      {
        inherit system;
        name = pin.file + (if unpacked then "-unpacked" else "");
        pin = builtins.toJSON pin;
        rattler = if pin.registry == "conda-forge" then source pins.rattler else "";
        outputHash = pin.narSha256 or pin.sha256;
        outputHashAlgo = "sha256";
        outputHashMode = if unpacked then "recursive" else "flat";
        preferLocalBuild = true;
        # The user's own settings choose the mirror; the hash makes that safe.
        impureEnvVars = [
          "ALL_PROXY"
          "CONDARC"
          "CONDA_CHANNEL_ALIAS"
          "GIT_CONFIG_GLOBAL"
          "HOME"
          "HTTPS_PROXY"
          "HTTP_PROXY"
          "KILN_TORCH_INDEX"
          "NO_PROXY"
          "PATH"
          "PIP_CERT"
          "PIP_CONFIG_FILE"
          "PIP_EXTRA_INDEX_URL"
          "PIP_FIND_LINKS"
          "PIP_INDEX_URL"
          "PIP_NO_INDEX"
          "PIP_TRUSTED_HOST"
          "SSL_CERT_DIR"
          "SSL_CERT_FILE"
          "XDG_CACHE_HOME"
          "XDG_CONFIG_HOME"
          "all_proxy"
          "http_proxy"
          "https_proxy"
          "no_proxy"
        ];
      }
      // (if fetchPython == null then withHostPython else withGivenPython)
    );
in
source
