"""Passes one guest's requests for metadata to the emulator, which tells guests apart by path."""

from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlsplit

from tests.emulators.serving import Handler, LoopbackServer


class MetadataRelay(LoopbackServer):
    def __init__(self, url):
        self.target = urlsplit(url)
        super().__init__(_Handler)


class _Handler(Handler):
    def do_GET(self):
        target = self.server.target
        with closing(HTTPConnection(target.netloc)) as emulator:
            emulator.request(self.command, target.path + self.path, self.read_body(), self.headers)
            reply = emulator.getresponse()
            self.send(reply.status, reply.read())

    do_PUT = do_POST = do_GET
