# The pinned files that Nix fetches while it evaluates, since no builder could. It takes Nix 2.24.
# Each lands on the store path that its fixed-output derivation has, which then needs no build.
mirrors:
let
  inherit (import ./util.nix) storeName;
  inherit (builtins) any match;

  # Given a hash, `builtins.path` reads nothing if the store has the result.
  stored =
    pin:
    builtins.tryEval (
      builtins.path {
        name = storeName pin;
        sha256 = pin.narSha256;
        path = ./installers;
        filter = _: _: throw "not in the store";
      }
    );
  unlessStored = pin: fetched: if (stored pin).success then (stored pin).value else fetched;
  fileUrl = path: builtins.unsafeDiscardStringContext "file://${path}";
  downloaded =
    pin: url:
    builtins.fetchurl {
      inherit url;
      inherit (pin) sha256;
      name = pin.file;
    };

  # No program exists yet to unpack it. A .conda is a zip file, with its files in a tarball.
  condaPackage =
    pin:
    let
      members = {
        name = "${pin.file}-members";
        sha256 = pin.zipNarSha256;
      };
      archive = downloaded pin "${mirrors.conda-forge}/${pin.subdir}/${pin.file}";
      # Nix 2.35 and later write a fetched tree to the disk only when they must.
      folder = builtins.path (members // { path = fetchTarball (members // { url = fileUrl archive; }); });
    in
    fetchTarball {
      url = fileUrl "${folder}/pkg-${builtins.head (match "(.*)\\.conda" pin.file)}.tar.zst";
      name = storeName pin;
      sha256 = pin.narSha256;
    };

  # Here git runs as the user, who has the SSH keys and the local folders.
  repository =
    pin:
    let
      commit = fetchGit {
        url = pin.name;
        rev = pin.version;
        shallow = true;
        exportIgnore = false;
      };
      isBelow = folder: path: builtins.substring 0 (builtins.stringLength folder + 1) "${path}/" == "${folder}/";
      isWanted =
        path: folder: folder == "." || isBelow "${commit}/${folder}" path || isBelow path "${commit}/${folder}";
    in
    builtins.path {
      path = commit;
      name = storeName pin;
      sha256 = pin.narSha256;
      filter = path: _: any (isWanted path) pin.folders;
    };
in
# A list that holds the pin's store path, or is empty if a builder can download it.
pin:
if pin ? zipNarSha256 then
  [ (unlessStored pin (condaPackage pin)) ]
else if pin.registry == "git" && match "https?://.*" (mirrors.git.${pin.name} or pin.name) == null then
  [ (unlessStored pin (repository pin)) ]
else if !pin ? narSha256 && (mirrors.files or { }) ? ${pin.file} then
  [ (downloaded pin mirrors.files.${pin.file}) ]
else
  [ ]
