"""A second Nix store behind an sshd on the loopback address."""

import getpass
import shutil
import socket
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

from helpers import run, script, wait_for


@contextmanager
def remote_builder(folder, store):
    """Yield the variables that make `store` build there, and the folder of the builder's store."""
    folder.mkdir()
    for key in ("host", "user"):
        run("ssh-keygen", "-q", "-N", "", "-t", "ed25519", "-f", folder / key)
    # Store paths are the same on both sides, so the builder keeps its own below another root.
    (folder / "nix.conf").write_text(store.variables["NIX_CONFIG"])
    serve = script(
        folder / "serve",
        f"""
        export NIX_CONF_DIR={folder} NIX_STORE_DIR={store.folder}/store XDG_CACHE_HOME={folder}
        exec nix-store --store 'local?real={folder}/store&state={folder}/state&log={folder}/log' \\
            --serve --write
        """,
    )
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    settings = {
        "ListenAddress": f"127.0.0.1:{port}",
        "HostKey": folder / "host",
        "AuthorizedKeysFile": folder / "user.pub",
        "ForceCommand": serve,
        "PasswordAuthentication": "no",
        "StrictModes": "no",
        "PidFile": "none",
    }
    (folder / "sshd_config").write_text("".join(f"{k} {v}\n" for k, v in settings.items()))
    (folder / "known").write_text(f"[127.0.0.1]:{port} {(folder / 'host.pub').read_text()}")
    # As root, sshd needs this, and only its service would make it.
    with suppress(PermissionError):
        Path("/run/sshd").mkdir(exist_ok=True)
    log = folder / "sshd.log"
    program = shutil.which("sshd") or "/usr/sbin/sshd"
    sshd = subprocess.Popen([program, "-D", "-f", folder / "sshd_config", "-E", log])
    builder = f"ssh://{getpass.getuser()}@127.0.0.1 x86_64-linux {folder}/user 2"
    try:
        wait_for(lambda: log.exists() and "listening" in log.read_text())
        yield {
            "NIX_SSHOPTS": f"-F none -p {port} -o UserKnownHostsFile={folder}/known",
            "NIX_CONFIG": f"{store.variables['NIX_CONFIG']}builders = {builder}\nmax-jobs = 0\n",
        }
    finally:
        sshd.terminate()
        sshd.wait()
        if (folder / "store").exists():
            run("chmod", "-R", "u+w", folder / "store")
            shutil.rmtree(folder / "store")
