"""The declarations by which providers register themselves."""

import subprocess
import sys

import msgspec

from gpud.providers import cloud_names, providers
from gpud.settings import Settings


def test_each_provider_is_named_after_its_folder():
    assert all(name == provider.name for name, provider in providers().items())
    assert cloud_names() == ["aws", "azure", "gcp", "sandbox"]


def test_finding_the_providers_loads_only_the_standard_library():
    script = (
        "import sys; before = set(sys.modules); from gpud.providers import providers; providers();"
        "print(*{name.split('.')[0] for name in set(sys.modules) - before})"
    )
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert set(loaded) - sys.stdlib_module_names == {"gpud"}


def test_stored_settings_have_a_field_for_each_cloud():
    stored = b'{"clouds": {"aws": {"profile": "lab"}, "azure": null, "gcp": null, "sandbox": null}}'
    clouds = msgspec.json.decode(stored, type=Settings).clouds
    assert (clouds.enabled, clouds.table("aws").profile) == (["aws"], "lab")
    assert list(msgspec.to_builtins(clouds)) == ["aws", "azure", "gcp", "sandbox"]
