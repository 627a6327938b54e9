"""A web server on the loopback interface that serves a folder by ranges, and can play the Hub or a proxy."""

import json
import re
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote

PIECE = 1 << 20
COMMIT = "c0ffee" + "0" * 34


class Server(ThreadingHTTPServer):
    """Serves `folder`. As the Hub, it has a repository for each `owner/name` in that folder."""

    request_queue_size = 128

    def __init__(self, folder: Path, delay: float) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.folder, self.delay = folder, delay
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests = []  # Each is a path and its headers.
        self.sent = 0
        self.has_ranges = True
        self.rate = 0  # This limits the bytes a second of all connections together, unless it is 0.
        self._line, self._free_at = threading.Lock(), 0.0
        self.intercept = lambda path: None  # This may return a status and headers to answer with.

    def wait_for_line(self, size):
        if self.rate:
            with self._line:
                self._free_at = end = max(self._free_at, time.monotonic() - 0.01) + size / self.rate
            time.sleep(max(0, end - time.monotonic()))

    def handle_error(self, *_):
        """Ignore clients that hang up."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        server = self.server
        server.requests.append((self.path, dict(self.headers)))
        time.sleep(server.delay)
        path = unquote(re.sub("^http://[^/]+", "", self.path).partition("?")[0])  # A proxy gets the whole address.
        if answer := server.intercept(self.path):
            self._start(*answer, 0)
        elif match := re.fullmatch(r"/api/models/(.+?)/revision/.+", path):
            self._describe(server.folder / match[1])
        elif (file := server.folder / re.sub(r"/resolve/\w+/", "/", path).lstrip("/")).is_file():
            self._send(file)
        else:
            self._start(404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": COMMIT}, 0)

    do_HEAD = do_CONNECT = do_GET

    def _describe(self, repository):
        if not repository.is_dir():
            return self._start(401, {"X-Error-Code": "RepoNotFound"}, 0)
        paths = filter(Path.is_file, repository.rglob("*"))
        files = [{"rfilename": path.relative_to(repository).as_posix(), "size": path.stat().st_size} for path in paths]
        body = json.dumps({"sha": COMMIT, "siblings": files}).encode()
        self._start(200, {}, len(body))
        self.wfile.write(body)

    def _send(self, file):
        facts = file.stat()
        status, start, end = 200, 0, facts.st_size
        headers = {"ETag": f'"{facts.st_mtime_ns}-{facts.st_ino}"', "X-Repo-Commit": COMMIT}
        if self.server.has_ranges and (span := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))):
            status, start, end = 206, int(span[1]), min(int(span[2]) + 1, end)
            if start >= end:
                return self._start(416, {}, 0)
            headers["Content-Range"] = f"bytes {start}-{end - 1}/{facts.st_size}"
        self._start(status, headers, end - start)
        if self.command == "GET" and end > start:
            self.server.sent += end - start
            with file.open("rb") as stream, suppress(OSError):
                for at in range(start, end, PIECE):
                    self.server.wait_for_line(min(PIECE, end - at))
                    self.connection.sendfile(stream, at, min(PIECE, end - at))

    def _start(self, status, headers, length):
        self.send_response(status)
        for name, value in {**headers, "Content-Length": length}.items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, *_):
        pass


@contextmanager
def serving(folder: Path, delay: float = 0) -> Iterator[Server]:
    """Serve a folder inside the block, and add `delay` seconds to each request."""
    with Server(folder, delay) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
