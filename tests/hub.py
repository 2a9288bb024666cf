"""A model hub on loopback, which serves the folders below one root."""

import hashlib
import http.server
import json
import re
import threading
from contextlib import contextmanager
from urllib.parse import unquote, urlsplit

API = re.compile(
    r"/api/(?:models|datasets)/(?P<repository>[^/]+/[^/]+)(?:/(?P<part>revision|tree)/(?P<revision>\w+))?.*"
)
FILE = re.compile(r"(?:/datasets)?/(?P<repository>[^/]+/[^/]+)/resolve/(?P<revision>\w+)/(?P<file>.+)")


class Hub(http.server.ThreadingHTTPServer):
    """A commit's files are in ROOT/OWNER/NAME/COMMIT. `main` is where a repository's main branch is."""

    def __init__(self, root):
        super().__init__(("127.0.0.1", 0), Handler)
        self.root = root
        self.main = "a" * 40
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.fetched = []
        """The files that were asked for whole."""
        self.failures = []
        """Statuses to answer with, one after another, to the requests whose path has `failing` in it."""
        self.failing = ""

    def folder(self, repository, subfolder=""):
        folder = self.root / repository / self.main / subfolder
        folder.mkdir(parents=True, exist_ok=True)
        return folder


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        path = unquote(urlsplit(self.path).path)
        if self.server.failures and self.server.failing in path:
            return self.answer(self.server.failures.pop(0), b"", {"Retry-After": "0"})
        asked = API.fullmatch(path) or FILE.fullmatch(path)
        commit = self.server.main if asked["revision"] in (None, "main") else asked["revision"]
        folder = self.server.root / asked["repository"] / commit
        if "gated" in asked["repository"]:
            return self.answer(403, b"", {"X-Error-Code": "GatedRepo"})
        files = {file.relative_to(folder).as_posix(): file for file in folder.rglob("*") if file.is_file()}
        if asked.re is FILE:
            return self.send_file(files.get(asked["file"]), asked["file"], commit)
        listing = {"id": asked["repository"], "sha": commit, "siblings": [{"rfilename": name} for name in files]}
        if asked["part"] == "tree":
            listing = [
                {"type": "file", "path": name, "size": file.stat().st_size, "oid": digest(file)}
                for name, file in files.items()
            ]
        return self.answer(200, json.dumps(listing).encode(), {})

    do_HEAD = do_GET

    def send_file(self, file, name, commit):
        if file is None:
            return self.answer(404, b"", {"X-Repo-Commit": commit, "X-Error-Code": "EntryNotFound"})
        content = file.read_bytes()
        if wanted := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", "")):
            content = content[int(wanted[1]) : int(wanted[2]) + 1]
        elif self.command == "GET":
            self.server.fetched.append(name)
        return self.answer(200, content, {"X-Repo-Commit": commit, "ETag": f'"{digest(file)}"'})

    def answer(self, status, body, headers):
        self.send_response(status)
        for header, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(header, value)
        self.end_headers()
        self.wfile.write(body * (self.command == "GET"))

    def log_message(self, *arguments):
        pass


def digest(file):
    return hashlib.sha1(file.read_bytes()).hexdigest()


@contextmanager
def serving(root):
    with Hub(root) as hub:
        threading.Thread(target=hub.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()
        yield hub
        hub.shutdown()
