"""Google Cloud Storage on loopback: gcp-storage-emulator, with generation preconditions and faults added."""

import contextlib
import dataclasses
import functools
import http.server
import io
import json
import re
import sys
import threading
import urllib.parse

from gcp_storage_emulator import server
from gcp_storage_emulator.exceptions import NotFound
from gcp_storage_emulator.handlers import buckets
from gcp_storage_emulator.storage import Storage

BUCKET = "bucket"


@dataclasses.dataclass
class Fault:
    status: int
    pattern: str
    """Of the request's method, its address and the name that it uploads, with a space between them."""
    times: float = float("inf")
    skipped: int = 0
    """Matching requests that succeed first."""
    arrives: bool = False
    """Whether the request takes effect all the same."""

    def strikes(self, request):
        if not re.search(self.pattern, request) or self.times <= 0:
            return False
        self.skipped -= 1
        self.times -= self.skipped < 0
        return self.skipped < 0


class _Handler(server.RequestHandler):
    def _take_body(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if "uploadType=multipart" in self.path:
            # The emulator would take a file's last byte for part of the boundary, if it is a carriage return.
            content, _, boundary = body.rpartition(b"\n--")
            body = content + b"\r\n--" + boundary
            self.headers.replace_header("Content-Length", str(len(body)))
        self.rfile = io.BytesIO(body)
        return body

    def _generation(self, name):
        with contextlib.suppress(NotFound):
            return self.storage.get_file_obj(BUCKET, name)["generation"]
        return "0"

    def _refuse(self, status):
        body = json.dumps({"error": {"code": status, "message": http.HTTPStatus(status).phrase}}).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def _serve(self):
        address = urllib.parse.urlparse(urllib.parse.unquote(self.path))
        uploaded = re.search(rb'\{"name": "(.*?)"', self._take_body())
        name = uploaded[1].decode() if uploaded else address.path.partition("/o/")[2]
        request = f"{self.command} {address.geturl()} {name}"
        self.server.requests.append(request)
        wanted = urllib.parse.parse_qs(address.query).get("ifGenerationMatch")
        if fault := next((fault for fault in self.server.faults if fault.strikes(request)), None):
            if fault.arrives:
                wfile = self.wfile
                self.wfile = io.BytesIO()
                server.Router(self).handle(self.command)
                self.wfile = wfile
            self._refuse(fault.status)
        elif wanted and wanted != [self._generation(name)]:
            self._refuse(412)
        else:
            server.Router(self).handle(self.command)

    do_GET = do_POST = do_PUT = do_DELETE = _serve


class Emulator(http.server.HTTPServer):
    """One request at a time, so that a precondition and its write are one step."""

    request_queue_size = 128

    def __init__(self):
        self.storage = Storage(use_memory_fs=True)
        buckets.create_bucket(BUCKET, self.storage)
        self.faults = []
        self.requests = []
        super().__init__(("127.0.0.1", 0), functools.partial(_Handler, self.storage))
        self.address = f"http://127.0.0.1:{self.server_address[1]}"

    def handle_error(self, *arguments):
        """gcsfs asks about a file and a folder at once, and hangs up on the question that it no longer needs."""
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(*arguments)

    def fail(self, status, pattern, **options):
        self.faults.append(Fault(status, pattern, **options))

    @contextlib.contextmanager
    def running(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        with self:
            try:
                yield self
            finally:
                self.shutdown()
