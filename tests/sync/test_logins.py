"""Each kind of login to a bucket, and what a machine is given in its place."""

import base64
import datetime
import hashlib
import ipaddress
import json
import os
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, padding

from gpud.errors import GpudError
from gpud.sync.buckets import azure_signing
from gpud.sync.buckets.azure import time_from_now
from gpud.sync.places import parse_bucket
from gpud.vm.sync.entries import FILE, Entry
from gpud.vm.sync.signing import AZURE_VERSION, AwsKeys, aws_signer, encode_query
from gpud.vm.sync.web import HttpClient, Request
from tests.sync.servers import AWS_KEYS, AZURE_ACCOUNT, AZURE_KEY, azurite, gateway, in_thread
from tests.sync.trees import contents, write

FILES = {"a b": b"a"}


def test_a_signed_url_matches_the_example_in_amazons_documentation(monkeypatch):
    keys = AwsKeys("AKIAIOSFODNN7EXAMPLE", "wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY")
    monkeypatch.setattr(time, "gmtime", lambda: (2013, 5, 24, 0, 0, 0, 4, 144, 0))
    request = Request("GET", "https://examplebucket.s3.amazonaws.com/test.txt", {})
    signature = "aeeed9bbccd4d02ee5c0109b86d86835f995330da4c265957d157751f604d404"
    assert aws_signer(keys, "us-east-1").signed(request, 86400).url.endswith(signature)


@pytest.mark.parametrize(
    ("kind", "variable"), [("keys", "AWS_DEFAULT_PROFILE"), ("program", "AWS_PROFILE")]
)
def test_an_aws_profile(bed, monkeypatch, tmp_path, kind, variable):
    source, destination = bed.new("s3", FILES), bed.new()
    key_id, secret = AWS_KEYS.values()
    answer = json.dumps({"Version": 1, "AccessKeyId": key_id, "SecretAccessKey": secret})
    login = {
        "keys": f"aws_access_key_id = {key_id}\naws_secret_access_key = {secret}",
        "program": f"credential_process = echo '{answer}'",
    }
    endpoint = f"endpoint_url = {os.environ['AWS_ENDPOINT_URL']}"
    config = f"[default]\n{endpoint}\naws_access_key_id = other\naws_secret_access_key = other\n"
    config += f"[profile lab]\n{endpoint}\n{login[kind]}\n"
    write(tmp_path, {"aws": config.encode()})
    for name in (*AWS_KEYS, "AWS_ENDPOINT_URL"):
        monkeypatch.delenv(name)
    bed.set_variables(AWS_CONFIG_FILE=str(tmp_path / "aws"), **{variable: "lab"})
    bed.sync(source, destination)
    assert contents(destination) == FILES


def test_with_no_login_only_a_public_bucket_opens(bed, monkeypatch):
    source, machine = bed.new("s3", FILES), bed.new("machine")
    service = bed.service(source)
    with monkeypatch.context() as logged_out:
        for name in AWS_KEYS:
            logged_out.delenv(name)
        with pytest.raises(GpudError, match=r"There is no AWS login\. Run `aws configure`"):
            bed.sync(source, machine)

        resources = [f"arn:aws:s3:::{service.bucket}{tail}" for tail in ("", "/*")]
        rule = {"Effect": "Allow", "Principal": "*", "Resource": resources}
        policy = {"Statement": [{**rule, "Action": ["s3:GetObject", "s3:ListBucket"]}]}
        body = json.dumps({"Version": "2012-10-17", **policy}).encode()
        service.send(service.request("PUT", query={"policy": ""}), body)
        for destination in (machine, bed.new()):
            bed.sync(source, destination)
            assert bed.read(destination) == FILES


def test_a_bucket_in_another_region_is_followed(bed):
    source, destination = bed.new("s3", FILES), bed.new()

    def insist_on_ireland(line):
        is_wrong = "Credential" in line and "eu-west-1" not in line
        return is_wrong and (
            400,
            "<Code>AuthorizationQueryParametersError</Code><Region>eu-west-1<",
        )

    with gateway(os.environ["AWS_ENDPOINT_URL"], insist_on_ireland) as url:
        bed.set_variables(AWS_ENDPOINT_URL=url)
        bed.sync(source, destination)
    assert contents(destination) == FILES


def test_an_endpoint_without_a_scheme_is_refused(bed):
    bed.set_variables(**AWS_KEYS, AWS_ENDPOINT_URL="127.0.0.1:9000")
    with pytest.raises(GpudError, match="must start with https://"):
        bed.service("s3://data")


def container_sas(container):
    expiry = time_from_now(600)
    resource = f"/blob/{AZURE_ACCOUNT}/{container}"
    lines = ["rwdl", "", expiry, resource, "", "", "", AZURE_VERSION, "c", *[""] * 7]
    fields = {"sp": "rwdl", "se": expiry, "sv": AZURE_VERSION, "sr": "c"}
    return encode_query({**fields, "sig": azure_signing._sign(AZURE_KEY, lines)})


def test_a_sas_opens_azures_https_form_and_never_reaches_a_machine(bed, monkeypatch):
    service = bed.service(bed.new("az"))
    monkeypatch.delenv("AZURE_STORAGE_CONNECTION_STRING")
    address = f"{service.endpoint}/{service.bucket}/in%20here"
    url, machine, last = f"{address}?{container_sas(service.bucket)}", bed.new("machine"), bed.new()
    bed.sync(bed.new(files=FILES), url)
    assert bed.sync(url, machine).route == "here"
    assert bed.read(machine) == FILES
    assert "a SAS cannot be narrowed" in bed.listener.notes[0]

    one_blob = service.grant("", [], False, 600)(service.request("GET", "in here/a b")).url
    bed.sync(one_blob, f"{last}/")
    assert contents(last) == FILES
    with pytest.raises(GpudError, match="Check that the SAS is current") as refusal:
        bed.sync(url.replace("sp=rwdl", "sp=rl"), last)
    assert "sig=" not in str(refusal.value)
    for stray in (" ", "\u201d"):
        with pytest.raises(GpudError, match="stray character") as refusal:
            bed.sync(url.replace("sig=", f"sig={stray}"), last)
        assert "sig=" not in str(refusal.value)


def loopback_certificate(folder):
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name.from_rfc4514_string("CN=loopback")
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(1)
    addresses = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    certificate = builder.add_extension(addresses, False).sign(key, hashes.SHA256())
    pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain)
    write(folder, {"cert.pem": certificate.public_bytes(pem), "key.pem": private})


def test_an_az_login_works_over_tls_and_signs_for_one_blob(bed, tmp_path):
    now, tenant = int(time.time()), "00000000-0000-0000-0000-000000000001"
    claims = {"aud": "https://storage.azure.com", "iss": f"https://sts.windows.net/{tenant}/"}
    claims |= {"iat": now - 60, "nbf": now - 60, "exp": now + 600, "oid": tenant, "tid": tenant}
    parts = [json.dumps(part).encode() for part in ({"alg": "RS256", "typ": "JWT"}, claims, "")]
    token = ".".join(base64.urlsafe_b64encode(part).decode().rstrip("=") for part in parts)
    answer = json.dumps({"accessToken": token, "expires_on": now + 600})
    folder = tmp_path / "azure"
    write(folder, {"az": f"#!/bin/sh\necho '{answer}'\n".encode()})
    write(folder, {"azureProfile.json": b'{"subscriptions": [{"id": "1", "isDefault": true}]}'})
    (folder / "az").chmod(0o755)
    loopback_certificate(folder)
    bed.command.configure(f'owner = "tester"\n[clouds.azure]\nca_bundle = "{folder}/cert.pem"\n')
    bed.set_variables(AZURE_CONFIG_DIR=str(folder), PATH=f"{folder}:{os.environ['PATH']}")

    with azurite(folder, "--oauth", "basic", "--cert", "cert.pem", "--key", "key.pem") as login:
        endpoint = login["AZURE_STORAGE_CONNECTION_STRING"].split("BlobEndpoint=")[1].rstrip(";")
        url = f"{endpoint.replace('http:', 'https:')}/box"
        service = bed.service(url)
        service.create(None)
        bed.sync(bed.new(files=FILES), url)
        given = service.grant("", ["a b"], False, 600)(service.request("GET", "a b"))
        assert token not in repr(given)
        assert HttpClient(ca_bundle=f"{folder}/cert.pem").send(given).body == b"a"


def test_a_service_accounts_key_signs_as_googles_documentation_says(bed):
    service = bed.service(bed.new("gs"))
    request = service.put_request("a b", Entry("a b", FILE, 1, 1_500_000_000, 0o755, ""))
    url = urlsplit(service.grant("", ["a b"], True, 900)(request).url)
    query, _, signature = url.query.rpartition("&X-Goog-Signature=")
    moment = parse_qs(query)["X-Goog-Date"][0]
    canonical = (
        f"PUT\n/{service.bucket}/a%20b\n{query}\n"
        f"host:{url.netloc}\nx-goog-meta-mode:755\nx-goog-meta-mtime:1.500000000\n\n"
        "host;x-goog-meta-mode;x-goog-meta-mtime\nUNSIGNED-PAYLOAD"
    )
    scope = f"{moment[:8]}/auto/storage/goog4_request"
    text = f"GOOG4-RSA-SHA256\n{moment}\n{scope}\n{hashlib.sha256(canonical.encode()).hexdigest()}"
    with open(os.environ["GOOGLE_APPLICATION_CREDENTIALS"]) as file:
        key = serialization.load_pem_private_key(json.load(file)["private_key"].encode(), None)
    key.public_key().verify(
        bytes.fromhex(signature), text.encode(), padding.PKCS1v15(), hashes.SHA256()
    )
    assert parse_qs(query)["X-Goog-Credential"] == [f"tester@tests.invalid/{scope}"]


def test_a_google_login_that_cannot_sign_gives_the_machine_a_narrowed_token(bed, monkeypatch):
    forms = []

    class Exchange(BaseHTTPRequestHandler):
        def do_POST(self):
            forms.append(parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode()))
            self.wfile.write(b'HTTP/1.0 200 OK\r\n\r\n{"access_token": "narrow"}')

    bucket, machine = bed.new("gs"), bed.new("machine")
    endpoint = bed.service(bucket).endpoint
    monkeypatch.delenv("GOOGLE_APPLICATION_CREDENTIALS")
    with in_thread(ThreadingHTTPServer(("127.0.0.1", 0), Exchange)) as exchange:
        bed.set_variables(
            CLOUDSDK_AUTH_ACCESS_TOKEN="wide",
            CLOUDSDK_API_ENDPOINT_OVERRIDES_STORAGE=f"{endpoint}/storage/v1/",
            CLOUDSDK_API_ENDPOINT_OVERRIDES_STS=f"http://127.0.0.1:{exchange.server_port}/",
        )
        bed.sync(bed.new(files=FILES), bucket)
        bed.sync(bucket, machine)
        service, place = bed.service(bucket), parse_bucket(bucket)
        given = service.grant(place.path, [], False, 600)(service.request("GET", "a"))
    assert bed.read(machine) == FILES
    assert given.headers == {"Authorization": "Bearer narrow"}
    (rule,) = json.loads(forms[0]["options"][0])["accessBoundary"]["accessBoundaryRules"]
    assert rule["availablePermissions"] == ["inRole:roles/storage.objectViewer"]
    below = f"projects/_/buckets/{place.bucket}/objects/{place.path}/"
    assert rule["availabilityCondition"] == {"expression": f'resource.name.startsWith("{below}")'}
