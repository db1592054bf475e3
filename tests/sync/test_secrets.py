"""A login or a private key is copied only when it is itself the path given."""

import json
import marshal
import os
from base64 import b64encode, encodebytes

import pytest
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    pkcs12,
)

from tests.support.checkouts import private_key
from tests.support.clouds import gpud_on
from tests.sync.trees import MIB, contents, noise, write

SECRET = "aB3/" * 10


def as_json(**fields):
    return json.dumps(fields).encode()


def test_logins_are_known_by_their_contents_and_mentions_are_not(bed):
    curve = ec.generate_private_key(ec.SECP256R1())
    principal = as_json(appId="1", password="2", tenant="3")
    logins = [
        private_key(),
        private_key(form=PrivateFormat.OpenSSH),
        private_key(Encoding.DER),
        curve.private_bytes(Encoding.DER, PrivateFormat.TraditionalOpenSSL, NoEncryption()),
        pkcs12.serialize_key_and_certificates(b"a", curve, None, None, NoEncryption()),
        b"Bag Attributes\r\n" + private_key().replace(b"\n", b"\r\n"),
        b"KEY=" + json.dumps(private_key().decode()).encode(),
        as_json(type="service_account", private_key="x"),
        as_json(type="authorized_user", client_secret="x", refresh_token="y"),
        as_json(AccessKey={"SecretAccessKey": SECRET}),
        principal,
        principal.decode().encode("utf-16"),
        b"[lab]\naws_access_key_id = a\naws_secret_access_key = b\n",
        f"export AWS_SECRET_ACCESS_KEY='{SECRET}'\n".encode(),
        f"\ufeffAccess key ID,Secret access key\r\nAKIA,{SECRET}\r\n".encode(),
        f"AccountName=a;AccountKey={'a' * 86}==;".encode(),
    ]
    others = [
        b'HEADER = b"-----BEGIN OPENSSH PRIVATE KEY-----"\n',
        b"Paste it:\n-----BEGIN PRIVATE KEY-----\n...\n-----END PRIVATE KEY-----\n",
        private_key().replace(b"PRIVATE KEY", b"CERTIFICATE"),
        b'client(aws_secret_access_key=os.environ["AWS_SECRET_ACCESS_KEY"])\n',
        b"AWS_SECRET_ACCESS_KEY=wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY\n",
        b'if key["type"] == "service_account": use(key["private_key"])\n',
        b"0" * 100,
    ]
    held, sent = (
        {f"{word}/{n}.txt": content for n, content in enumerate(files)}
        for word, files in (("held", logins), ("sent", others))
    )
    report = bed.sync(bed.new(files=held | sent), destination := bed.new())
    assert contents(destination) == sent
    assert report.skipped.keys() == held.keys()
    assert report.skipped["held/0.txt"].startswith("it holds a private key")


def test_a_home_goes_without_its_logins(bed, tmp_path):
    held = [".aws/credentials", "old/.ssh/id", "a/.config/gcloud/db", "gcp", "az/token", "keys.ini"]
    held += ["dotfiles/kube", "state/keys/id_ed25519"]
    home = bed.new(files=dict.fromkeys([*held, "a/.config/other", "train.py"], b"x"))
    os.mkdir(f"{home}/.kube")
    os.symlink("../dotfiles/kube", f"{home}/.kube/config")
    destination = bed.new("machine")
    bed.set_variables(
        HOME=home,
        GOOGLE_APPLICATION_CREDENTIALS="gcp",
        AZURE_CONFIG_DIR=f"{home}/az/",
        AWS_SHARED_CREDENTIALS_FILE="~/keys.ini",
    )
    bed.command.home.login_key = bed.path(home) / "state/keys/id_ed25519"
    report = bed.sync(home, destination)
    assert bed.read(destination).keys() == {"a/.config/other", "train.py"}
    assert {".aws", "old/.ssh", "gcp", "az", "state/keys"} <= report.skipped.keys()

    for given in (".aws", "gcp", "az"):
        assert bed.sync(f"{home}/{given}", f"{destination}/{given}").copied


@pytest.mark.parametrize("kind", ["folder", "machine"])
def test_delete_spares_logins_in_both_directions(bed, kind):
    ours = {"key.pem": private_key(), ".aws/config": b"", "a": b""}
    theirs = {"key.pem": b"theirs", "deploy": private_key(), ".ssh/authorized_keys": b""}
    here, there = bed.new(files=ours), bed.new(kind, {**theirs, "old": b""})
    assert bed.sync(here, there, delete=True).deleted == ["old"]
    assert bed.read(there) == {**theirs, "a": b""}
    assert bed.listener.notes == ["--delete leaves logins and keys where they are: .ssh, deploy."]

    assert not bed.sync(bed.new(kind, {"a": b""}), here, delete=True).deleted
    assert contents(here) == ours


@pytest.mark.slow
def test_a_machines_key_comes_here_but_goes_to_no_bucket(bed):
    source = bed.new("machine", {"made.pem": private_key(), "a": b""})
    assert bed.sync(source, bed.new()).copied.keys() == {"made.pem", "a"}
    assert list(bed.sync(source, bucket := bed.new("gs")).skipped) == ["made.pem"]
    assert bed.read(bucket).keys() == {"a"}


def test_a_file_that_becomes_a_key_is_not_sent_again(bed):
    source, destination = bed.new(files={"a": b"harmless" * 10}), bed.new()
    bed.sync(source, destination)
    write(source, {"a": private_key()})
    assert list(bed.sync(source, destination).skipped) == ["a"]
    assert contents(destination) == {"a": b"harmless" * 10}


def notebook(code):
    """Its code comes after a picture of 3 MB."""
    picture = {"outputs": [{"data": {"image/png": b64encode(noise(2 * MIB)).decode()}}]}
    return json.dumps({"cells": [picture, {"source": code.splitlines(True)}]}, indent=1)


def test_a_key_is_found_however_it_is_written_and_in_large_source_files(bed):
    key_id, secret = "AKIA" + "QWERTYUIOPASDF12", "wJalrXUtnFEMIzK7MDENG" + "abPxRfiCYFAKEFAKE12"
    google = as_json(type="service_account", private_key=private_key().decode())
    held = {
        "rootkey.csv": f"AWSAccessKeyId={key_id}\r\nAWSSecretKey={secret}",
        "env.py": f"os.environ['AWS_SECRET_ACCESS_KEY'] = '{secret}'",
        "main.tf": f'access_key = "{key_id}"\nsecret_key = "{secret}"',
        "conf.py": f"ACCESS_KEY='{key_id}'\nSECRET_KEY='{secret}'",
        "s3cfg": f"[default]\naccess_key = {key_id}\nsecret_key = {secret}",
        "a.yaml": f"key: {key_id}\nsecret: {secret}",
        "passwd-s3fs": f"{key_id}:{secret}",
        "google.b64": encodebytes(google).decode(),
        "google.yaml": f"data:\n  key.json: {b64encode(google).decode()}\nkind: Secret",
        "typed.py": f'aws_secret_access_key: SecretStr = Field(default="{secret}")',
        "pod.yaml": f"env:\n- name: AWS_SECRET_ACCESS_KEY\n  value: {secret}\n",
        "core-site.xml": f"<name>fs.s3a.secret.key</name>\n<value>{secret}</value>",
        "setup.sh": f"aws configure set aws_secret_access_key {secret}",
        "Dockerfile": f"ENV AWS_SECRET_ACCESS_KEY {secret}",
        "long.py": "pass\n" * 500_000 + f"login('{key_id}', '{secret}')",
        "aws.ipynb": notebook(f'keys = """\n{key_id}\n{secret}\n"""'),
        "name.ipynb": notebook(f'os.environ["AWS_SECRET_ACCESS_KEY"] = "{secret}"'),
        "pem.ipynb": notebook(private_key().decode()),
        "google.ipynb": notebook(f"info = {google.decode()}"),
        "azure.ipynb": notebook(f'account_key = "{"a" * 86}=="'),
    }
    sent = {
        "manual.md": "AKIAIOSFODNN7EXAMPLE:wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY",
        "trail.json": json.dumps({"accessKeyId": key_id, "commit": "0a" * 20}),
        "urls.txt": f"https://a.invalid/?X-Amz-Credential={key_id}%2F2027&id={secret}",
        "proteins.fa": f">1\n{key_id}\n>2\n{'MKV' * 13}A\n",
        "token.txt": b64encode(as_json(user="someone" * 20)).decode(),
        "plain.ipynb": notebook('info = {"type": "service_account", "private_key": read()}'),
    }
    source = bed.new(files={name: text.encode() for name, text in (held | sent).items()})
    report = bed.sync(source, destination := bed.new())
    assert (report.skipped.keys(), report.copied.keys()) == (held.keys(), sent.keys())
    assert "name it as the source" in report.skipped["conf.py"]
    assert bed.sync(f"{source}/conf.py", destination).copied


@pytest.mark.slow
def test_a_job_names_a_source_file_with_a_key_and_gets_it_only_through_data(tmp_path):
    project = write(
        tmp_path / "project", {"conf.py": f"SECRET_KEY = '{SECRET}'".encode(), "a": b""}
    )
    with gpud_on(tmp_path, "sandbox") as (cloud,):
        cloud.gpud("up", "lab", "--yes")
        run = ("run", "--on", "lab", "-y")
        without = cloud.gpud(*run, "--", "ls", cwd=project)
        assert "--data names them: conf.py" in without.stderr and "conf.py" not in without.stdout
        given = cloud.gpud(*run, "--data", "conf.py", "--", "cat conf.py", cwd=project)
        assert SECRET in given.stdout


def test_a_key_is_found_in_bytecode_and_in_an_editors_swap_file(bed):
    line = f"connect(aws_secret_access_key='{SECRET}', retries=3)"
    held = {
        "__pycache__/conf.cpython-311.pyc": marshal.dumps(compile(line, "conf.py", "exec")),
        ".conf.py.swp": b"b0VIM 9.0" + bytes(4096) + line.encode() + b"\0",
    }
    plain = f"connect(secret_key=read(), commit='{'0a' * 20}')"
    sent = {"__pycache__/app.cpython-311.pyc": marshal.dumps(compile(plain, "app.py", "exec"))}
    report = bed.sync(bed.new(files=held | sent), bed.new())
    assert (report.skipped.keys(), report.copied.keys()) == (held.keys(), sent.keys())
