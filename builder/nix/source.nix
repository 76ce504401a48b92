# One pinned file, as a fixed-output derivation. However it is downloaded, and by `nix run .#fetch`
# too, it has the same store path. So the choice of a mirror rebuilds nothing.
{
  pins,
  mirrors,
  fetchPython,
  # Kiln's own layers. Once Nix has built `base` from conda packages, its Python downloads the rest.
  layers,
}:
let
  inherit (import ./util.nix) system atMost kilnSource storeName wholeFile;
  fetch = "${kilnSource}/builder/nix/fetch";
  isSelfSufficient = fetchPython == null && mirrors ? conda-forge && atMost "2.24" builtins.nixVersion;
  fetchedEarly = pin: if isSelfSufficient then import ./evaluation.nix mirrors pin else [ ];

  proxies = [ "ALL_PROXY" "HTTPS_PROXY" "HTTP_PROXY" "NO_PROXY" "all_proxy" "http_proxy" "https_proxy" "no_proxy" ];
  # The user's own settings, or with a daemon the daemon's. The hash makes that safe.
  settings =
    [ "CONDARC" "CONDA_CHANNEL_ALIAS" "GIT_CONFIG_GLOBAL" "HOME" "KILN_TORCH_INDEX" "PATH" ]
    ++ [ "PIP_CERT" "PIP_CONFIG_FILE" "PIP_EXTRA_INDEX_URL" "PIP_FIND_LINKS" "PIP_INDEX_URL" "PIP_NO_INDEX" "PIP_TRUSTED_HOST" ]
    ++ [ "SSL_CERT_DIR" "SSL_CERT_FILE" "XDG_CACHE_HOME" "XDG_CONFIG_HOME" ];

  # What the fetch program reads.
  request =
    pin:
    {
      pin = builtins.toJSON pin;
      mirrors = builtins.toJSON mirrors;
      args = [ fetch "--derivation" ];
    }
    // (if pin ? narSha256 && pin ? sha256 then { archive = source (wholeFile pin); } else { });
  withOutsidePython =
    pin:
    request pin
    // {
      rattler = if pin.registry == "conda-forge" then source pins.rattler else "";
      impureEnvVars = proxies ++ settings;
    };

  withHostPython =
    pin:
    withOutsidePython pin
    // {
      builder = "/bin/sh";
      args = [
        "-c"
        ''
          command -v python3 >/dev/null && exec python3 "$0" --derivation
          echo "kiln: error: [not-fetched] Nix cannot download the toolchain here; first run: nix run .#fetch" >&2
          exit 1
        ''
        fetch
      ];
    };
  withGivenPython =
    pin:
    withOutsidePython pin
    // {
      builder = fetchPython;
      PYTHONEXECUTABLE = fetchPython;
    };
  withNix = pin: {
    system = "builtin";
    builder = "builtin:fetchurl";
    url = "${mirrors.conda-forge}/${pin.subdir}/${pin.file}";
  };
  withPinnedPython =
    pin:
    let
      # The pip that Python bundles is older, and slow to start. It downloads only what the pinned pip needs.
      isForPip = builtins.any (own: own.file == pin.file) (pins.layers.runtime ++ [ pins.patchelf ]);
    in
    request pin
    // {
      builder = "${layers.base}/bin/python3";
      PATH = "${layers.base}/bin" + (if pin.registry == "git" then ":${layers.git}/bin" else "");
      PYTHONPATH = if isForPip then "" else "${layers.runtime}/lib/python${pins.python}/site-packages";
    };
  # The store has the result already. As an input, it stays for as long as this derivation does.
  alreadyFetched = pin: {
    builder = "/bin/sh";
    args = [ "-c" "echo 'kiln: error: [not-fetched] the store has lost this file; run: nix run .#fetch' >&2; exit 1" ];
    fetched = fetchedEarly pin;
  };

  builderOf =
    pin:
    if !isSelfSufficient then
      if fetchPython == null then withHostPython else withGivenPython
    else if fetchedEarly pin != [ ] then
      alreadyFetched
    else if pin.registry == "conda-forge" then
      withNix
    else
      withPinnedPython;

  source =
    pin:
    derivation (
      {
        inherit system;
        name = storeName pin;
        outputHash = pin.narSha256 or pin.sha256;
        outputHashAlgo = "sha256";
        outputHashMode = if pin ? narSha256 then "recursive" else "flat";
        preferLocalBuild = true;
        impureEnvVars = proxies;
      }
      // builderOf pin pin
    );
in
{
  inherit source;
  isEarly = pin: fetchedEarly pin != [ ];
}
