import pytest

from gpud.errors import UsageError
from gpud.jobs.model import Transfer
from gpud.jobs.options import job_from


@pytest.fixture
def job(tmp_path):
    (tmp_path / "code" / "sets" / "a").mkdir(parents=True)
    (tmp_path / "code" / "train.py").touch()
    (tmp_path / "shared").mkdir()
    folder = str(tmp_path / "code")
    return lambda **options: job_from({"command": ["true"], "folder": folder, **options}, 0)


@pytest.mark.parametrize(
    ("typed", "here", "there"),
    [
        ("out", "{top}/code/out", "out"),
        (" ./runs/a/ ", "{top}/code/runs/a", "runs/a"),
        ("{top}/code/out", "{top}/code/out", "out"),
        ("{top}/results", "{top}/results", "results"),
        ("out -> ../results", "{top}/results", "out"),
        (". -> all", "{top}/code/all", "."),
        ("s3://bucket/runs", "s3://bucket/runs", "output"),
        ("out->gs://bucket/runs", "gs://bucket/runs", "out"),
    ],
)
def test_the_two_ends_of_an_output(job, tmp_path, typed, here, there):
    assert job(output=typed.format(top=tmp_path)).spec.outputs == (
        Transfer(here.format(top=tmp_path), there),
    )


def test_data_appears_under_its_own_name_unless_given_another(job):
    data = job(data=["sets/a", "../shared", "s3://bucket/imagenet/", "gs://b/x -> in/y"]).spec.data
    assert [each.there for each in data] == ["sets/a", "shared", "imagenet", "in/y"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"command": [" "]}, "Give a command"),
        ({"command": ["echo", "\x01" * 8000]}, "over 32 KB"),
        ({"env": {"A": "x\0"}}, "NUL"),
        ({"env": {"not a name": "x"}}, "variable's name"),
        ({"folder": "code"}, "absolute path"),
        ({"output": ["a -> all", "b -> all"]}, "a destination of its own"),
        ({"rm": True, "keep": True}, "not both"),
        ({"output": "."}, "over the job's own folder"),
        ({"output": "out -> .."}, "over the job's own folder"),
        ({"output": "../out"}, "'results -> ../out'"),
        ({"output": "/etc -> out"}, "inside the working folder"),
        ({"output": "train.py/out"}, "needs a folder"),
        ({"output": "out -> https://a.blob.core.windows.net/c?sig=x"}, "would be stored"),
        ({"output": "out -> s3:/bucket"}, "is not a bucket"),
        ({"output": "out -> lab:runs"}, "folders and buckets"),
        ({"data": ["missing"]}, "does not exist"),
        ({"data": ["sets", "s3://b/sets"]}, "is taken"),
        ({"data": ["sets/a"], "output": "sets"}, "is taken"),
        ({"docker": "--privileged"}, "is not an image"),
        ({"nodes": 65}, "from 1 to 64"),
        ({"retries": -1}, "from 0 to 100"),
        ({"per_node": 8}, "needs --nodes"),
        ({"nodes": 2, "launcher": "srun"}, "torchrun, mpirun or none"),
        ({"on": "lab", "pool": "sweep"}, "not both"),
        ({"pool": "sweep", "nodes": 2}, "--nodes is for a job's own machines"),
        ({"pool": "sweep", "filters": {"gpu": "L4"}}, "its own filters"),
        ({"deadline": "2h"}, "go together"),
        ({"deadline": "2h", "takes": "3h"}, "cannot be planned"),
        ({"deadline": "2h", "takes": "1h", "filters": {"market": "Spot"}}, "may need on-demand"),
    ],
)
def test_a_mistake_is_named_before_anything_is_spent(job, options, message):
    with pytest.raises(UsageError, match=message):
        job(**options)
