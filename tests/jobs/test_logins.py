"""A job's buckets are reached with its submitter's login, whichever shell has spoken since."""

import pytest

from gpud.util.logins import OTHER_LOGIN_PATHS, redacted, renewed

LAB, HOME = {"AWS_PROFILE": "lab"}, {"AWS_PROFILE": "home"}
OLD, NEW = ({"AWS_SESSION_TOKEN": each} for each in ("expired", "fresh"))
STORE = {"AZURE_STORAGE_ACCOUNT": "mine", "AZURE_STORAGE_KEY": "hush"}


@pytest.mark.parametrize(
    ("submitter", "shells", "expected"),
    [
        (LAB, [HOME, LAB], LAB),
        (LAB, [], LAB),
        ({}, [HOME, NEW], {}),
        (OLD, [HOME, {}, NEW, OLD], NEW),
        (OLD, [NEW | {"AWS_PAGER": "less"}], NEW | {"AWS_PAGER": "less"}),
        (STORE, [STORE | {"AZURE_STORAGE_ACCOUNT": "other"}], {"AZURE_STORAGE_ACCOUNT": "mine"}),
        (OLD | STORE, [NEW, STORE], NEW | STORE),
    ],
)
def test_a_login_is_renewed_only_from_a_shell_with_the_same_one(submitter, shells, expected):
    assert renewed(redacted(submitter), shells) == expected


def test_a_later_shell_does_not_redirect_an_output_and_no_key_is_stored(lab):
    options = {"command": ["work", "600"], "folder": str(lab.project), "output": "az://runs/1"}
    lab.daemon.services.accounts.add_login(STORE)
    lab.run(lab.daemon.jobs.submit(STORE, options, 9))
    lab.daemon.services.accounts.add_login(
        {"AZURE_STORAGE_ACCOUNT": "other", "AZURE_STORAGE_KEY": "x"}
    )
    assert lab.settled()["state"] == "succeeded"
    (login,) = (x for source, x in lab.cloud.runner.logins.items() if source.endswith("/output"))
    assert login == STORE | {OTHER_LOGIN_PATHS: ""}
    assert not any("hush" in line for line in lab.daemon.services.store.db.conn.iterdump())
