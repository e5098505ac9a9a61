import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from support.browser import Browser


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.end_headers()
        self.wfile.write(self.server.page)

    def log_message(self, *_):
        pass


class ReportBrowser(Browser):
    def __init__(self, profile):
        super().__init__(profile)
        # Served, because a snap cannot read the temporary folder.
        self.server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        threading.Thread(target=self.server.serve_forever, daemon=True).start()

    def open(self, html, scheme="light", width=1200, height=900):
        self.server.page, self.server.requests = html.encode(), []
        self.emulate(scheme, width, height)
        self.go(f"http://127.0.0.1:{self.server.server_port}/report.html")

    def close(self):
        super().close()
        self.server.shutdown()
        self.server.server_close()


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    started = ReportBrowser(tmp_path_factory.mktemp("profile"))
    yield started
    started.close()
