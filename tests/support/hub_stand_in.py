"""A Hugging Face Hub on the loopback address, written from the source of `huggingface_hub`.

It holds its repositories in memory, and has the routes that uploading and `get_kernel` take.
Large files go through LFS; it does not speak Xet.

    with Hub() as hub:
        kiln("upload", **hub.variables(tmp_path / "hf"))
        hub.files("org/name", "v1")
"""

import base64
import hashlib
import json
import re
import threading
from dataclasses import dataclass, field
from fnmatch import fnmatch
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import PurePosixPath
from urllib.parse import parse_qsl, unquote, urlsplit

TOKEN = "hf_stand_in_secret"
PAGE = 200

_ID = r"(?P<id>[^/]+/[^/]+)"
_API = rf"/api/(?P<type>kernel|model)s/{_ID}"
_WEB = rf"(?:/(?P<type>kernel)s)?/{_ID}"
_REVISION = r"(?P<revision>[^/]+)"
ROUTES = {
    "create": "POST /api/repos/create",
    "validate": "POST /api/validate-yaml",
    "info": rf"GET {_API}(?:/revision/{_REVISION})?",
    "refs": f"GET {_API}/refs",
    "tree": rf"GET {_API}/tree/{_REVISION}(?:/(?P<path>.+))?",
    "branch": f"POST {_API}/branch/{_REVISION}",
    "preupload": f"POST {_API}/preupload/{_REVISION}",
    "commit": f"POST {_API}/commit/{_REVISION}",
    "batch": rf"POST {_WEB}\.git/info/lfs/objects/batch",
    "store": r"PUT /storage/(?P<path>\w+)",
    "resolve": rf"(?:GET|HEAD) {_WEB}/resolve/{_REVISION}/(?P<path>.+)",
}


class Refusal(Exception):
    def __init__(self, status, message, code="", headers=None):
        self.status, self.message, self.code = status, message, code
        self.headers = headers or {}


class Hangup(Exception):
    """Close the connection without an answer."""


@dataclass
class Repo:
    private: bool = False
    object_format: str = "sha1"
    # Every commit there ever was, oldest first, each as its files' contents.
    commits: dict = field(default_factory=dict)
    branches: dict = field(default_factory=dict)
    # `refs/pr/N` and its head, and the branch that each is meant for.
    pulls: dict = field(default_factory=dict)
    bases: dict = field(default_factory=dict)

    def head(self, revision):
        commit = (self.branches | self.pulls).get(revision.removeprefix("refs/heads/"), revision)
        if commit not in self.commits:
            raise Refusal(404, f"Invalid rev id: {revision}", "RevisionNotFound")
        return commit

    def files(self, revision):
        return self.commits[self.head(revision)]

    def put(self, revision, files):
        """Make `files` all that `revision` holds."""
        commit = self.git_id(f"commit {len(self.commits)}".encode())
        self.commits[commit] = files
        (self.pulls if revision in self.pulls else self.branches)[revision] = commit
        return commit

    def git_id(self, content):
        return hashlib.new(self.object_format, b"blob %d\0" % len(content) + content).hexdigest()

    def file_id(self, content):
        return sha256(content) if in_lfs(content) else self.git_id(content)


@dataclass
class Request:
    route: str
    body: bytes
    query: dict
    type: str = "model"
    id: str = ""
    revision: str = "main"
    path: str = ""

    @property
    def json(self):
        return json.loads(self.body)


def sha256(content):
    return hashlib.sha256(content).hexdigest()


def in_lfs(content):
    return b"\0" in content[:512]


class Hub:
    def __init__(self):
        self.repos = {}
        self.storage = {}
        # The route of each request so far.
        self.log = []
        self.approved = True
        self.token = TOKEN
        # The real Hub answers 409 while it makes another commit. This makes the first one last
        # until that has happened.
        self.holds_first_commit = False
        self._committing, self._has_refused = threading.Lock(), threading.Event()
        # The next request of each of these routes is never answered.
        self.stalls = set()
        self._closed = threading.Event()
        self._hooks = []
        self._lock = threading.RLock()

    def __enter__(self):
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.hub = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=[0.01]).start()
        return self

    def __exit__(self, *_):
        self._closed.set()
        self._server.shutdown()
        self._server.server_close()

    def variables(self, home):
        """What points a client here, and nowhere else. None unsets a variable."""
        return {
            "HF_ENDPOINT": self.url,
            "HF_HOME": home,
            "HF_TOKEN": TOKEN,
            "HF_HUB_DISABLE_XET": "1",
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "no_proxy": "127.0.0.1",
            **dict.fromkeys(["HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE", "HUGGINGFACE_CO_STAGING"]),
            **dict.fromkeys(["HF_TOKEN_PATH", "HUGGING_FACE_HUB_TOKEN", "HF_OIDC_RESOURCE"]),
            **dict.fromkeys(["HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "KERNELS_CACHE"]),
        }

    def add_repo(self, repo_id, files=None, repo_type="kernel", **options):
        repo = self.repos[repo_type, repo_id] = Repo(**options)
        repo.put("main", {".gitattributes": b"*.so filter=lfs\n", **(files or {})})
        return repo

    def files(self, repo_id, revision, repo_type="kernel"):
        return self.repos[repo_type, repo_id].files(revision)

    def before(self, route, action, nth=1):
        """Call `action` ahead of the nth such request from now, or of each if `nth` is None.

        It may raise `Refusal` or `Hangup`.
        """
        self._hooks.append(("before", route, nth and self.log.count(route) + nth, action))

    def after(self, route, action, nth=1):
        """The same, when the request has taken effect and is not yet answered."""
        self._hooks.append(("after", route, nth and self.log.count(route) + nth, action))

    def answer(self, method, url, authorization, body):
        """Return the content, and the headers that go with it."""
        address = urlsplit(url)
        found = {r: re.fullmatch(p, f"{method} {address.path}") for r, p in ROUTES.items()}
        route = next((route for route, match in found.items() if match), None)
        if route is None:
            raise Refusal(404, f"No route for {method} {address.path}")
        named = {name: unquote(text) for name, text in found[route].groupdict().items() if text}
        request = Request(route, body, dict(parse_qsl(address.query)), **named)
        if route == "commit" and self.holds_first_commit and not self._has_refused.is_set():
            if not self._committing.acquire(blocking=False):
                self.log.append("conflict")
                self._has_refused.set()
                raise Refusal(409, "Another commit operation is in progress for this repository.")
            self._has_refused.wait(120)
        if route in self.stalls:
            self.stalls.remove(route)
            self._closed.wait()
            raise Hangup
        with self._lock:
            self.log.append(route)
            self._run_hooks("before", route)
            self._admit(request, method, authorization)
            answer = getattr(self, f"_{route}")(request)
            self._run_hooks("after", route)
        return answer if isinstance(answer, tuple) else (answer, {})

    def _run_hooks(self, moment, route):
        for *when, nth, action in self._hooks:
            if when == [moment, route] and nth in (None, self.log.count(route)):
                action()

    def _admit(self, request, method, authorization):
        if authorization not in (None, f"Bearer {self.token}"):
            raise Refusal(401, "Invalid credentials in Authorization header")
        repo = self.repos.get((request.type, request.id))
        if request.id and (repo is None or (repo.private and not authorization)):
            raise Refusal(404 if authorization else 401, "Repository not found", "RepoNotFound")
        if method == "POST" and not authorization:
            raise Refusal(401, "Unauthorized")
        if method == "POST" and not self.approved:
            raise Refusal(403, "You may not publish here")

    def _repo(self, request):
        return self.repos[request.type, request.id]

    def _page(self, repo_type, repo_id):
        return f"{self.url}/{'kernels/' if repo_type == 'kernel' else ''}{repo_id}"

    def _create(self, request):
        wish = request.json
        repo_type, repo_id = wish.get("type", "model"), f"{wish['organization']}/{wish['name']}"
        if (repo_type, repo_id) in self.repos:
            raise Refusal(409, "You already created this repo")
        self.add_repo(repo_id, repo_type=repo_type, private=wish.get("visibility") == "private")
        return {"url": self._page(repo_type, repo_id)}

    def _validate(self, request):
        return {"errors": [], "warnings": []}

    def _info(self, request):
        repo = self._repo(request)
        return {"id": request.id, "sha": repo.head(request.revision), "private": repo.private}

    def _refs(self, request):
        branches = [
            {"name": name, "ref": f"refs/heads/{name}", "targetCommit": commit}
            for name, commit in self._repo(request).branches.items()
        ]
        return {"branches": branches, "converts": [], "tags": []}

    def _tree(self, request):
        repo, entries = self._repo(request), {}
        for path, content in repo.files(request.revision).items():
            for folder in map(str, PurePosixPath(path).parents[:-1]):
                entries[folder] = {"type": "directory", "path": folder, "oid": "0" * 40}
            entry = entries[path] = {"type": "file", "path": path, "size": len(content)}
            entry["oid"] = repo.git_id(content)
            if in_lfs(content):
                # Git holds only a pointer.
                entry["oid"] = repo.git_id(sha256(content).encode())
                entry["lfs"] = {"oid": sha256(content), "size": len(content), "pointerSize": 130}
        if request.path and request.path not in entries:
            raise Refusal(404, f"{request.path} does not exist", "EntryNotFound")
        prefix = request.path and f"{request.path}/"
        is_deep = request.query.get("recursive", "").lower() == "true"
        listed = [
            entry
            for path, entry in sorted(entries.items())
            if path.startswith(prefix) and (is_deep or "/" not in path.removeprefix(prefix))
        ]
        start = int(request.query.get("cursor", 0))
        tree = f"{self.url}/api/{request.type}s/{request.id}/tree/{repo.head(request.revision)}"
        more = f"{tree}/{request.path}".rstrip("/") + f"?recursive={is_deep}&cursor={start + PAGE}"
        link = {"Link": f'<{more}>; rel="next"'} if listed[start + PAGE :] else {}
        return listed[start : start + PAGE], link

    def _branch(self, request):
        repo = self._repo(request)
        if request.revision in repo.branches:
            raise Refusal(409, "Reference already exists")
        repo.branches[request.revision] = repo.head(request.json.get("startingPoint", "main"))
        return {}

    def _preupload(self, request):
        repo = self._repo(request)
        files = repo.files(request.revision)
        ignored = request.json.get("gitIgnore") or files.get(".gitignore", b"").decode()
        modes = [
            {
                "path": (path := file["path"]),
                "uploadMode": "lfs" if in_lfs(base64.b64decode(file["sample"])) else "regular",
                "shouldIgnore": any(fnmatch(path, line) for line in ignored.splitlines()),
                "oid": repo.file_id(files[path]) if path in files else None,
            }
            for file in request.json["files"]
        ]
        return {"files": modes}

    def _batch(self, request):
        objects = request.json["objects"]
        for entry in objects:
            if entry["oid"] not in self.storage:
                entry["actions"] = {"upload": {"href": f"{self.url}/storage/{entry['oid']}"}}
        return {"transfer": "basic", "objects": objects}

    def _store(self, request):
        if sha256(request.body) != request.path:
            raise Refusal(400, "The content does not match its hash")
        self.storage[request.path] = request.body
        return {}

    def _commit(self, request):
        repo, revision = self._repo(request), request.revision
        header, *operations = map(json.loads, request.body.splitlines())
        head, opens = repo.head(revision), "create_pr" in request.query
        if revision not in (repo.branches if opens else repo.branches | repo.pulls):
            raise Refusal(404, f"{revision} is not a branch", "RevisionNotFound")
        parent = header["value"].get("parentCommit", head)
        if parent != head and not opens:
            raise Refusal(412, "A commit has happened since")
        files = dict(repo.files(parent))
        for operation in operations:
            self._apply(files, operation["key"], operation["value"])
        page, pull = self._page(request.type, request.id), None
        if opens:
            number = len(repo.pulls) + 1
            revision, pull = f"refs/pr/{number}", f"{page}/discussions/{number}"
            repo.pulls[revision], repo.bases[revision] = parent, request.revision
        commit = repo.put(revision, files)
        return {"commitOid": commit, "commitUrl": f"{page}/commit/{commit}", "pullRequestUrl": pull}

    def _apply(self, files, kind, value):
        path = value["path"]
        if kind == "file":
            files[path] = base64.b64decode(value["content"])
        elif kind == "lfsFile":
            if value["oid"] not in self.storage:
                raise Refusal(400, f"{path} points to a file that was not uploaded")
            files[path] = self.storage[value["oid"]]
        else:
            inside = [name for name in files if name.startswith(path.rstrip("/") + "/")]
            doomed = {"deletedFile": files.keys() & {path}, "deletedFolder": inside}[kind]
            if not doomed:
                raise Refusal(404, "A file with this name doesn't exist", "EntryNotFound")
            for name in doomed:
                del files[name]

    def _resolve(self, request):
        repo = self._repo(request)
        content = repo.files(request.revision).get(request.path)
        if content is None:
            raise Refusal(404, "Entry not found", "EntryNotFound")
        commit = repo.head(request.revision)
        return content, {"X-Repo-Commit": commit, "ETag": f'"{repo.file_id(content)}"'}


class _Handler(BaseHTTPRequestHandler):
    def _serve(self):
        size = int(self.headers.get("Content-Length", 0))
        body = self.rfile.read(size)
        if len(body) < size:
            return
        try:
            answer = self.server.hub.answer(
                self.command, self.path, self.headers.get("Authorization"), body
            )
            status, (content, headers) = 200, answer
        except Refusal as refusal:
            status, content = refusal.status, {"error": refusal.message}
            headers = {"X-Error-Message": refusal.message, "X-Error-Code": refusal.code}
            headers |= refusal.headers
        except Hangup:
            return
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(content)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)

    do_GET = do_HEAD = do_POST = do_PUT = _serve

    def log_message(self, *_):
        pass
