"""Real servers on loopback for a sync to talk to, each as a context manager."""

import base64
import getpass
import json
import os
import socket
import socketserver
import subprocess
import sys
import threading
import urllib.error
import urllib.request
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import parse_qsl

import asyncssh
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from gpud.vm.common.host import Launch
from tests.support.needs import program
from tests.support.waiting import eventually

AZURE_ACCOUNT = "tester"
AZURE_KEY = base64.b64encode(b"a key that opens only the emulator").decode()
AWS_KEYS = {"AWS_ACCESS_KEY_ID": "tester", "AWS_SECRET_ACCESS_KEY": "opens-only-the-emulator"}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def _serving(command, port, folder, variables=None):
    def is_listening():
        assert process.poll() is None, (folder / "server.log").read_text()
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True

    environment = {**os.environ, "HOME": str(folder), **(variables or {})}
    with (
        (folder / "server.log").open("w") as log,
        subprocess.Popen(command, env=environment, cwd=folder, stdout=log, stderr=log) as process,
    ):
        try:
            eventually(is_listening, 90)
            yield f"http://127.0.0.1:{port}"
        finally:
            process.kill()


@contextmanager
def minio(folder):
    """Gives the variables of its login, as do the other buckets."""
    port = free_port()
    command = [program("minio"), "server", "--quiet", "--address", f"127.0.0.1:{port}", "data"]
    variables = {
        "MINIO_UPDATE": "off",
        "MINIO_BROWSER": "off",
        "MINIO_ROOT_USER": AWS_KEYS["AWS_ACCESS_KEY_ID"],
        "MINIO_ROOT_PASSWORD": AWS_KEYS["AWS_SECRET_ACCESS_KEY"],
    }

    def is_ready():
        with suppress(urllib.error.URLError):
            return urllib.request.urlopen(f"{url}/minio/health/cluster").read() == b""

    with _serving(command, port, folder, variables) as url:
        eventually(is_ready)
        yield {**AWS_KEYS, "AWS_ENDPOINT_URL": url, "AWS_REGION": "us-east-1"}


@contextmanager
def azurite(folder, *options):
    port = free_port()
    command = [program("azurite-blob"), "--blobHost", "127.0.0.1", "--blobPort", str(port)]
    command += ["--disableTelemetry", "--inMemoryPersistence", "--skipApiVersionCheck", "--silent"]
    command += options
    accounts = {"AZURITE_ACCOUNTS": f"{AZURE_ACCOUNT}:{AZURE_KEY}"}
    with _serving(command, port, folder, accounts) as url:
        parts = f"AccountName={AZURE_ACCOUNT};AccountKey={AZURE_KEY}"
        yield {"AZURE_STORAGE_CONNECTION_STRING": f"{parts};BlobEndpoint={url}/{AZURE_ACCOUNT};"}


@contextmanager
def cloud_storage(folder):
    """moto's S3, which speaks the same XML calls. It does not check Google's signatures."""
    port = free_port()
    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    with _serving(command, port, folder) as url:
        private = rsa.generate_private_key(65537, 2048).private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.PKCS8,
            serialization.NoEncryption(),
        )
        key = {
            "type": "service_account",
            "project_id": "tests",
            "private_key": private.decode(),
            "private_key_id": "throwaway",
            "client_email": "tester@tests.invalid",
            "gcs_base_url": url,
        }
        (folder / "key.json").write_text(json.dumps(key))
        yield {"GOOGLE_APPLICATION_CREDENTIALS": str(folder / "key.json")}


@contextmanager
def openssh(folder, more_programs=(), settings=""):
    """Gives its `Access`. Its home is `folder/home`, and its PATH has little but python3."""
    sshd, port = program("sshd"), free_port()
    for name in ("home", "bin"):
        (folder / name).mkdir()
    for path in (program("cat"), *more_programs):
        (folder / "bin" / os.path.basename(path)).symlink_to(path)
    (folder / "bin/python3").symlink_to(os.path.realpath(sys.executable))
    (folder / "bin/gpud").write_text('#!/bin/sh\necho "$@" >>~/holds\nshift 2\nexec "$@"\n')
    (folder / "bin/gpud").chmod(0o755)
    host, login = (asyncssh.generate_private_key("ssh-ed25519") for _ in range(2))
    for name, key in (("host_key", host), ("login_key", login)):
        key.write_private_key(folder / name)
        (folder / name).chmod(0o600)
    login.write_public_key(folder / "authorized_keys")
    host_key = host.export_public_key().decode().strip()
    (folder / "known_hosts").write_text(f"lab {host_key}\n")
    (folder / "sshd_config").write_text(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {folder}/host_key\nPidFile none\n"
        f"AuthorizedKeysFile {folder}/authorized_keys\nStrictModes no\nPermitUserRC no\n"
        "AuthenticationMethods publickey\nLogLevel ERROR\n"
        f"SetEnv GPUD_ROOT={folder} HOME={folder}/home PATH={folder}/bin\n{settings}\n"
    )
    if os.getuid() == 0:
        os.makedirs("/run/sshd", exist_ok=True)  # Debian makes it when the service starts
    with _serving([sshd, "-D", "-e", "-f", folder / "sshd_config"], port, folder):
        yield {
            "address": "127.0.0.1",
            "port": port,
            "user": getpass.getuser(),
            "key_file": str(folder / "login_key"),
            "known_hosts_file": str(folder / "known_hosts"),
            "host_alias": "lab",
            "host_keys": [host_key],
            "proxy_command": None,
        }


@contextmanager
def in_thread(server):
    server.daemon_threads = True
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    try:
        yield server
    finally:
        server.shutdown()
        server.server_close()


@contextmanager
def directory_of_machines(home, machines):
    """Answers `access`, `machine` and `status` at the daemon's socket, from a dict by name."""

    class Answer(socketserver.StreamRequestHandler):
        def handle(self):
            request = json.loads(self.rfile.readline())
            name = request["params"]["name"]
            if name and name not in machines:
                reply = {"error": f"There is no machine named {name}.", "usage": True}
            elif request["method"] == "access":
                reply = {"result": machines[name]}
            elif request["method"] == "machine":
                reply = {"result": {"state": "running"}}
            else:
                reply = {"result": [machines[name]] if name else list(machines.values())}
            self.wfile.write(json.dumps(reply).encode() + b"\n")

    home.create()
    with in_thread(socketserver.ThreadingUnixStreamServer(str(home.socket), Answer)):
        yield
    home.socket.unlink()


class Call(NamedTuple):
    line: str
    method: str
    path: str
    query: dict
    headers: dict  # by lower-case name
    body: bytes


def _read_call(head, stream):
    line, *fields = (each.decode() for each in head)
    method, target, _ = line.split()
    path, _, query = target.partition("?")
    headers = {name.lower(): value for name, _, value in (f.partition(": ") for f in fields)}
    body = stream.read(int(headers.get("content-length", 0)))
    return Call(line, method, path, dict(parse_qsl(query, keep_blank_values=True)), headers, body)


def gateway(url, intercept):
    """A front that goes by a request's line alone."""
    return front(url, lambda call: intercept(call.line))


@contextmanager
def front(url, intercept):
    """Passes HTTP on to `url`, unless `intercept` gives a status and body for a `Call`."""
    target = ("127.0.0.1", int(url.split(":")[2].partition("/")[0]))

    def pass_back(upstream, client):
        with suppress(OSError):
            while data := upstream.recv(1 << 16):
                client.sendall(data)

    class Relay(socketserver.StreamRequestHandler):
        def handle(self):
            with suppress(OSError), socket.create_connection(target) as upstream:
                pair = (upstream, self.connection)
                threading.Thread(target=pass_back, args=pair, daemon=True).start()
                while head := list(iter(lambda: self.rfile.readline().rstrip(), b"")):
                    call = _read_call(head, self.rfile)
                    if answer := intercept(call):
                        status, text = answer
                        start = f"HTTP/1.1 {status} No\r\nContent-Length: {len(text)}\r\n\r\n"
                        self.wfile.write((start + text * (call.method != "HEAD")).encode())
                    else:
                        upstream.sendall(b"\r\n".join([*head, b"", call.body]))

    class Server(socketserver.ThreadingTCPServer):
        request_queue_size = 128
        block_on_close = False

    with in_thread(Server(("127.0.0.1", 0), Relay)) as server:
        yield f"http://127.0.0.1:{server.server_address[1]}"


def refusal(status, code, message=""):
    """An answer for a front, in the form that S3 and Cloud Storage share."""
    error = f"<Error><Code>{code}</Code><Message>{message}</Message></Error>"
    return status, f'<?xml version="1.0" encoding="UTF-8"?>\n{error}'


@contextmanager
def attached_role(machine_folder):
    """Gives the machine a stand-in metadata service, whose role has MinIO's keys."""

    class Metadata(BaseHTTPRequestHandler):
        def do_PUT(self):
            self.answer("session")

        def do_GET(self):
            assert self.headers["X-aws-ec2-metadata-token"] == "session"
            keys = dict(zip(["AccessKeyId", "SecretAccessKey"], AWS_KEYS.values(), strict=True))
            self.answer(json.dumps(keys) if self.path.endswith("/trainer") else "trainer")

        def answer(self, text):
            self.wfile.write(f"HTTP/1.0 200 OK\r\n\r\n{text}".encode())

    with in_thread(ThreadingHTTPServer(("127.0.0.1", 0), Metadata)) as server:
        launch = Launch(
            "token", {}, 0, [], 1, metadata_url=f"http://127.0.0.1:{server.server_port}"
        )
        (machine_folder / "run/gpud").mkdir(parents=True, exist_ok=True)
        (machine_folder / "run/gpud/launch.json").write_text(json.dumps(launch._asdict()))
        yield
