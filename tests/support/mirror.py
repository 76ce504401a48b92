"""A mirror of conda-forge and of a package index, on the loopback address, with Kiln's pins."""

import os
import shutil
import tempfile
import threading
from collections import defaultdict
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import quote, unquote

from kernel_kiln.pins.download import download_archive
from kernel_kiln.pins.lockfile import OWN_PINS, read_lock


class Mirror:
    """It downloads a file with this machine's settings when that is first asked for."""

    def __init__(self, folder):
        own = read_lock(OWN_PINS)
        pins = [
            own["rattler"],
            own["patchelf"],
            *(pin for layer in own["layers"].values() for pin in layer),
        ]
        self.pins = {pin["file"]: pin for pin in pins}
        self.folder = folder
        self.served = []
        self.url = None
        self._locks = defaultdict(threading.Lock)

    @property
    def variables(self):
        """The settings of a user who has only this mirror."""
        unset = dict.fromkeys(name for name in os.environ if name.startswith(("PIP_", "CONDA")))
        return unset | {
            "PIP_CONFIG_FILE": os.devnull,
            "PIP_INDEX_URL": f"{self.url}/simple",
            "CONDA_CHANNEL_ALIAS": f"{self.url}/conda",
            "KILN_TORCH_INDEX": f"{self.url}/whl",
        }

    def page(self, name):
        pins = [p for p in self.pins.values() if (p["registry"], p["name"]) == ("pypi", name)]
        links = [f'<a href="/files/{quote(p["file"])}#sha256={p["sha256"]}"></a>' for p in pins]
        return "\n".join(links).encode()

    def file(self, name):
        with self._locks[name]:
            if not (self.folder / name).exists():
                with tempfile.TemporaryDirectory(dir=self.folder) as scratch:
                    download_archive(self.pins[name], Path(scratch), {}).rename(self.folder / name)
        self.served.append(name)
        return self.folder / name


@contextmanager
def running_mirror(folder):
    mirror = Mirror(folder)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            parts = unquote(self.path).strip("/").split("/")
            top, name = parts[0], parts[-1]
            if top == "simple" and (page := mirror.page(name)):
                self.start("text/html", len(page))
                self.wfile.write(page)
            elif top in ("files", "conda") and name in mirror.pins:
                with mirror.file(name).open("rb") as stream:
                    self.start("application/octet-stream", os.fstat(stream.fileno()).st_size)
                    shutil.copyfileobj(stream, self.wfile)
            else:
                self.send_error(404)

        def start(self, kind, size):
            self.send_response(200)
            self.send_header("Content-Type", kind)
            self.send_header("Content-Length", str(size))
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        mirror.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever).start()
        try:
            yield mirror
        finally:
            server.shutdown()
            shutil.rmtree(folder)
