"""HTTP on loopback, with a certificate of its own for the login service, which must have one."""

import datetime
import ipaddress
import json
import ssl
from urllib.parse import parse_qsl, unquote, urlsplit

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.emulators.azure.wire import ArmError, Call, Reply
from tests.emulators.serving import Handler, LoopbackServer


def certify(folder):
    """A server's context for 127.0.0.1, and the file with which a client trusts it."""
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name.from_rfc4514_string("CN=company")
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    certificate = builder.add_extension(address, critical=False).sign(key, hashes.SHA256())
    pem = serialization.Encoding.PEM
    (folder / "ca.pem").write_bytes(certificate.public_bytes(pem))
    (folder / "key.pem").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "ca.pem", folder / "key.pem")
    return context, folder / "ca.pem"


class Server(LoopbackServer):
    def __init__(self, answer, tls=None):
        """`answer(call)` gives a Reply, or raises ArmError or LostReply."""
        self.answer = answer
        super().__init__(_Handler, tls)


class _Handler(Handler):
    def do_GET(self):
        url = urlsplit(self.path)
        content = self.read_body().decode()
        is_json = "json" in (self.headers["Content-Type"] or "") and content
        body = json.loads(content) if is_json else dict(parse_qsl(content))
        call = Call(self.command, unquote(url.path), dict(parse_qsl(url.query)), self.headers, body)
        try:
            reply = self.server.answer(call)
        except ArmError as error:
            reply = Reply({"error": error.details}, error.status, error.headers)
        data = reply.body
        if not isinstance(data, bytes):
            data = b"" if data is None else json.dumps(data).encode()
        self.send(reply.status, data, {"Content-Type": "application/json"} | reply.headers)

    do_PUT = do_POST = do_PATCH = do_DELETE = do_GET
