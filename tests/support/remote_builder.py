"""A second Nix store behind an sshd that ssh starts for itself, so that nothing listens."""

import getpass
import os
import shutil
from contextlib import contextmanager
from pathlib import Path

from helpers import REPO, run, script

SSH = REPO / ".tools/ssh/bin"


@contextmanager
def remote_builder(folder, store):
    """Yield the variables that make `store` build there. Its own store is `folder / "store"`."""
    folder.mkdir()
    for key in ("host", "user"):
        run(SSH / "ssh-keygen", "-q", "-N", "", "-t", "ed25519", "-f", folder / key)
    # Store paths are the same on both sides, so the builder keeps its own below another root.
    (folder / "nix.conf").write_text(store.variables["NIX_CONFIG"])
    serve = script(
        folder / "serve",
        f"""
        export NIX_CONF_DIR={folder} NIX_STORE_DIR={store.folder}/store XDG_CACHE_HOME={folder}
        exec {store.tools}/bin/nix-store --serve --write \\
            --store 'local?real={folder}/store&state={folder}/state&log={folder}/log'
        """,
    )
    server = {
        "HostKey": folder / "host",
        "AuthorizedKeysFile": folder / "user.pub",
        "ForceCommand": serve,
        "PasswordAuthentication": "no",
        "StrictModes": "no",
    }
    client = {
        "ProxyCommand": _sshd(folder),
        "UserKnownHostsFile": folder / "known",
    }
    for name, settings in (("sshd_config", server), ("ssh_config", client)):
        (folder / name).write_text("".join(f"{key} {value}\n" for key, value in settings.items()))
    (folder / "known").write_text(f"builder {(folder / 'host.pub').read_text()}")
    builder = f"ssh://{getpass.getuser()}@builder x86_64-linux {folder}/user 2"
    try:
        yield {
            "PATH": f"{SSH}:{store.variables['PATH']}",
            "NIX_SSHOPTS": f"-F {folder}/ssh_config",
            "NIX_CONFIG": f"{store.variables['NIX_CONFIG']}builders = {builder}\nmax-jobs = 0\n",
        }
    finally:
        if (folder / "store").exists():
            run("chmod", "-R", "u+w", folder / "store")
            shutil.rmtree(folder / "store")


def _sshd(folder):
    start = f"exec {SSH}/sshd -i -f {folder}/sshd_config -E {folder}/sshd.log"
    if os.geteuid() != 0:
        return script(folder / "sshd", start)
    # Root's sshd needs an account and a folder, which it gets in a mount namespace of its own.
    (folder / "shadow").write_text("root:*:20000::::::\n")
    account = "sshd:x:64999:64999::/run/sshd:/bin/false\n"
    (folder / "passwd").write_text(Path("/etc/passwd").read_text() + account)
    setup = f"for name in passwd shadow; do mount --bind {folder}/$name /etc/$name; done"
    setup += "; mount -t tmpfs none /run; mkdir /run/sshd"
    return script(folder / "sshd", f"exec unshare --mount sh -ec '{setup}; {start}'")
