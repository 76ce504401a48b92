"""Nix as most people have it: a daemon with build users, the sandbox on, and a plain user."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from helpers import run, wait_for
from nix_store import CURRENT_NIX, Store, nix_conf

IS_ROOT = os.geteuid() == 0
# No account of the machine has these. The suite's own user takes their place unless that is root.
USER = 64900
# A daemon kills all processes of its builders, so two runs of the suite must not share them.
BUILDERS = 61200 + os.getpid() % 400 * 8
# All that the user has on PATH beside Nix, as on a bare NixOS: no Python and no compiler.
HOST_PROGRAMS = (
    "bash",
    "cat",
    "env",
    "git",
    "grep",
    "ls",
    "mktemp",
    "mv",
    "rm",
    "sed",
    "sh",
    "true",
    "uname",
)


class PlainUser:
    def __init__(self, folder, store):
        self.home = folder / "home"
        self.store = store
        (folder / "bin").mkdir()
        for name in HOST_PROGRAMS:
            (folder / "bin" / name).symlink_to(shutil.which(name, path="/usr/bin:/bin"))
        shared = ("NIX_STORE_DIR", "NIX_STATE_DIR", "NIX_LOG_DIR", "NIX_CONF_DIR")
        self.variables = {name: store.variables[name] for name in shared} | {
            "PATH": f"{store.tools}/bin:{folder}/bin",
            "HOME": self.home,
            "USER": "plain",
            "NIX_REMOTE": "daemon",
            "HF_HUB_OFFLINE": "1",
        }

    def run(self, *command, cwd, status=0, **variables):
        """With these variables and no others."""
        words = [f"{name}={value}" for name, value in (self.variables | variables).items()]
        become = ("setpriv", f"--reuid={USER}", f"--regid={USER}", "--clear-groups") * IS_ROOT
        return run(*become, "env", "-i", *words, *command, cwd=cwd, status=status)

    def take(self, folder):
        """Own what the suite wrote there."""
        if IS_ROOT:
            run("chown", "-R", "--no-dereference", f"{USER}:{USER}", folder)


@contextmanager
def plain_user(checkout):
    """Yield one, whose home has a copy of `checkout` as `kiln`."""
    # Others cannot enter pytest's own folders, and perhaps not this checkout.
    folder = Path(tempfile.mkdtemp(prefix="kiln-daemon-", dir=os.environ.get("KILN_TEST_ROOT")))
    folder.chmod(0o755)
    daemon = None
    try:
        tools = shutil.copytree(CURRENT_NIX, folder / "nix", symlinks=True)
        store = Store(folder, checkout, sandbox=True, tools=tools)
        user = PlainUser(folder, store)
        run("git", "clone", "--quiet", checkout, user.home / "kiln")
        (user.home / ".gitconfig").write_text("[user]\nname = Test\nemail = test@localhost\n")
        user.take(user.home)
        daemon = _start_daemon(folder, store)
        wait_for((folder / "state/daemon-socket/socket").exists)
        yield user
    finally:
        if daemon:
            daemon.terminate()
            daemon.wait()
        run("chmod", "-R", "u+w", folder)
        shutil.rmtree(folder)


def _start_daemon(folder, store):
    settings = store.settings | {"trusted-users": "root", "keep-derivations": "false"}
    command = [store.tools / "bin/nix-daemon"]
    if IS_ROOT:
        settings["build-users-group"] = "nixbld"
        # The accounts exist only in the daemon's own mount namespace.
        builders = {f"nixbld{number}": BUILDERS + number for number in (1, 2, 3, 4)}
        accounts = {"root": 0, "plain": USER} | builders
        (folder / "passwd").write_text(
            "".join(f"{name}:x:{uid}:{uid}::/:/bin/false\n" for name, uid in accounts.items())
        )
        (folder / "group").write_text(f"root:x:0:\nnixbld:x:{BUILDERS}:{','.join(builders)}\n")
        bind = f"for name in passwd group; do mount --bind {folder}/$name /etc/$name; done"
        command = ["unshare", "--mount", "sh", "-ec", f'{bind}; exec "$0"', *command]
    (folder / "etc").mkdir()
    (folder / "etc/nix.conf").write_text(nix_conf(settings))
    # As under systemd, it has none of the user's settings, and a home that builders cannot read.
    (folder / "root").mkdir(mode=0o700)
    (folder / "root/.condarc").touch()
    env = {name: str(value) for name, value in store.variables.items() if name.endswith("_DIR")}
    del env["PIP_CACHE_DIR"]
    env |= {"PATH": "/usr/bin:/bin", "HOME": str(folder / "root")}
    with (folder / "daemon.log").open("w") as log:
        return subprocess.Popen(command, env=env, stdout=log, stderr=log)
