import itertools
import json
import os
import re
import uuid
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from gpud.client import Client
from gpud.sync.buckets.registry import open_service
from gpud.sync.model import Options
from gpud.sync.places import parse_bucket
from gpud.sync.runner import Sync
from gpud.vm.sync import web
from tests.support.homes import Gpud
from tests.sync import servers
from tests.sync.google import Google
from tests.sync.trees import contents, write

BUCKETS = {"s3": servers.minio, "az": servers.azurite, "gs": servers.cloud_storage}


class Servers:
    """Each starts when a test first needs it."""

    def __init__(self, folders, cleanup):
        self._folders = folders
        self._cleanup = cleanup
        self._started = {}

    def __getitem__(self, kind):
        if kind not in self._started:
            folder = self._folders.mktemp(kind)
            start = BUCKETS.get(kind, servers.openssh)
            self._started[kind] = self._cleanup.enter_context(start(folder)), folder
        return self._started[kind]


class Listener:
    def __init__(self):
        self.notes, self.questions = [], []
        self.on_bytes = lambda: None

    def note(self, text):
        self.notes.append(text)

    def confirm(self, question, action):
        self.questions.append(question)

    def begin(self, files, size):
        pass

    def advance(self, files, size, is_resumed=False):
        if size and not is_resumed:
            self.on_bytes()


class Bed:
    """Makes ends of any kind, and syncs them in this process or through the real command."""

    def __init__(self, folder, running, monkeypatch):
        self._folder = folder
        self._running = running
        self._monkeypatch = monkeypatch
        self._numbers = itertools.count()
        self._buckets = {}
        self.command = Gpud(folder / "home", "", {})
        self.machines = {}
        self.listener = Listener()
        self.set_variables(GPUD_HOME=str(self.command.home.folder))

    def set_variables(self, **variables):
        self.command.environment.update(variables)
        for name, value in variables.items():
            self._monkeypatch.setenv(name, value)

    def log_in(self, scheme):
        self.set_variables(**self._running[scheme][0])

    @contextmanager
    def behind(self, intercept, scheme="s3"):
        """Puts a front before S3 or Azure, for as long as it lasts."""
        name = "AWS_ENDPOINT_URL" if scheme == "s3" else "AZURE_STORAGE_CONNECTION_STRING"
        setting = os.environ[name]
        (server,) = re.findall(r"http://[\d.:]+", setting)
        with servers.front(server, intercept) as url:
            self.set_variables(**{name: setting.replace(server, url)})
            yield
        self.set_variables(**{name: setting})

    @contextmanager
    def google(self, login="key", before=lambda call: None):
        """Puts Google's own behaviour before moto, with a service account's login or a person's."""
        original = self._running["gs"][0]["GOOGLE_APPLICATION_CREDENTIALS"]
        key = json.loads(Path(original).read_bytes())
        google = Google(key["gcs_base_url"])
        with servers.front(key["gcs_base_url"], lambda call: before(call) or google(call)) as url:
            key |= {"gcs_base_url": url, "token_uri": f"{url}/token"}
            if login == "person":
                key = dict.fromkeys(["client_id", "client_secret", "refresh_token"], "throwaway")
                key |= {"type": "authorized_user", "quota_project_id": "quota-of-long-ago"}
                table = f'[clouds.gcp]\nproject = "tests"\noauth_url = "{url}"\n'
                self.command.configure(f'owner = "tester"\n{table}')
                self.set_variables(
                    CLOUDSDK_API_ENDPOINT_OVERRIDES_STORAGE=f"{url}/storage/v1/",
                    CLOUDSDK_API_ENDPOINT_OVERRIDES_STS=url,
                )
            (self._folder / "google.json").write_text(json.dumps(key))
            self.set_variables(GOOGLE_APPLICATION_CREDENTIALS=str(self._folder / "google.json"))
            yield google

    def new(self, kind="folder", files=None):
        """The text that names a new end, which exists only if it is given files."""
        name = f"end{next(self._numbers)}"
        if kind in BUCKETS:
            if kind not in self._buckets:
                self.log_in(kind)
                self._buckets[kind] = f"{kind}://b{uuid.uuid4().hex}"
                service = self.service(self._buckets[kind])
                if kind == "gs":  # moto lacks the JSON API, which `google` adds
                    service.send(service.request("PUT"))
                else:
                    service.create(None)
            end = f"{self._buckets[kind]}/{name}"
        elif kind == "machine":
            access, folder = self._running[kind]
            self.machines.setdefault("lab", {**access, "cloud": "sandbox", "region": "here"})
            self.machine_folder = folder
            end = f"lab:{self._folder / name}"
        else:
            end = str(self._folder / name)
        if files:
            self.put(end, files)
        return end

    def service(self, url):
        return open_service(parse_bucket(url))

    def path(self, end):
        return self._folder / os.path.basename(end)

    def put(self, end, files):
        """As another program would, with none of gpud's metadata."""
        if "://" not in end:
            write(self.path(end), files)
            return
        service = self.service(end)
        for name, content in files.items():
            headers = {"Content-Length": str(len(content))}
            headers |= {"x-ms-blob-type": "BlockBlob"} if end.startswith("az") else {}
            key = f"{parse_bucket(end).path}/{name}"
            service.send(service.request("PUT", key, headers=headers), content)

    def read(self, end):
        if "://" not in end:
            return contents(self.path(end))
        service, prefix = self.service(end), f"{parse_bucket(end).path}/"
        keys = [entry.name for entry in service.objects(prefix)]
        return {k[len(prefix) :]: service.send(service.request("GET", k)).body for k in keys}

    def sync(self, source, destination, is_complete=True, **options):
        client = Client(self.command.home)
        with Sync(str(source), str(destination), Options(**options), client, self.listener) as sync:
            report = sync.run()
        assert report.is_complete == is_complete, (report.error, report.failed)
        return report


@pytest.fixture(scope="session")
def running_servers(tmp_path_factory):
    with ExitStack() as cleanup:
        yield Servers(tmp_path_factory, cleanup)


@pytest.fixture
def no_pauses(monkeypatch):
    """Between this computer's tries of a request."""
    monkeypatch.setattr(web, "FIRST_PAUSE_S", 0)


@pytest.fixture
def bed(tmp_path, running_servers, monkeypatch):
    bed = Bed(tmp_path, running_servers, monkeypatch)
    with servers.directory_of_machines(bed.command.home, bed.machines):
        yield bed
