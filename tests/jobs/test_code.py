from functools import partial

from gpud.daemon.job_options import job_from
from gpud.jobs.code import Code
from gpud.jobs.folder import JobFolder, Secrets
from gpud.lifecycle.sync_command import run_sync


async def test_logins_environments_data_and_earlier_results_stay_here(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(home := tmp_path / "home"))
    sent = {"train.py", "pkg/out/model.py", "pkg/.keep", "run1/x"}
    kept = {
        *("state/keys/id_ed25519", ".netrc", "pkg/.aws/credentials", "pkg/.config/gcloud/token"),
        *("env/pyvenv.cfg", "env/bin/python", "out/old", "run[1]/set", "pkg/__pycache__/m.pyc"),
    }
    for name in sent | kept:
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(name)
    (home / "logs").mkdir()
    (home / "latest").symlink_to("pkg")
    (home / "runs").symlink_to(tmp_path)
    options = {"command": ["x"], "folder": str(home), "output": "out", "data": ["run[1]"]}
    options["data"].append("s3://bucket/set -> runs/set")
    job = job_from(options, 0)
    folder = JobFolder(home / "state" / "jobs", job.key)
    folder.create(Secrets({}, ""))
    code = Code(partial(run_sync, {"GPUD_HOME": str(home / "state")}), home / "state")
    await code.copy_folder(job, str(home), folder)
    copies = (each for each in folder.code.rglob("*") if each.is_file())
    assert {str(each.relative_to(folder.code)) for each in copies} == sent
    assert (folder.code / "logs").is_dir() and (folder.code / "latest").is_symlink()
    assert not (folder.code / "runs").is_symlink()
