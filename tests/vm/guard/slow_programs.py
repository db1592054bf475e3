"""The parts of programs that do a little at a time, and an API for them to ask."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

LISTEN = "listener = socket.create_server(('127.0.0.1', 0))"
DATABASE = "import sqlite3; db = sqlite3.connect('a.db'); db.execute('CREATE TABLE t (answer)')"
INSERT = "db.execute('INSERT INTO t VALUES (?)', [ask(20)]); db.commit()"

_PROGRAM = """
import os, signal, socket, sys, time
def ask(size=3000):
    with socket.create_connection(("127.0.0.1", {port})) as peer:
        peer.sendall(b"GET /%d HTTP/1.0\\r\\n\\r\\n" % size)
        return peer.makefile("rb").read()[-size:]
{setup}
for n in range(10**6):
    {pause}
    {step}
"""


def repeating(step, setup="", port=0, pause="time.sleep(0.2)"):
    return _PROGRAM.format(step=step, setup=setup, port=port, pause=pause)


class _Answer(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        size = int(self.path[1:])
        self.send_response(200)
        self.send_header("Content-Length", str(size))
        self.end_headers()
        self.wfile.write(b"a" * size)

    def log_message(self, *_):
        pass


class Api(ThreadingHTTPServer):
    """It is not among the VM's processes, and so stands for one on another host."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Answer)
        self.port = self.server_address[1]
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def handle_error(self, *_):
        """A program that is ended may leave its answer unread."""

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
