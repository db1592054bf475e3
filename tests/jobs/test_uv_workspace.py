import pytest

from gpud.errors import UsageError
from gpud.jobs.uv_workspace import refuse_lone_member
from tests.support.packages import project_text

TOP = """
[tool.uv.workspace]
members = ["packages/*"]
exclude = ["packages/apart"]
[tool.uv.sources]
lab-utils = { git = "https://example.org/utils" }
"""


def test_a_member_that_needs_the_workspaces_sources_is_not_run_alone(tmp_path):
    (tmp_path / "pyproject.toml").write_text(TOP)
    for name, need in {"a": "Lab_Utils>=1", "b": "numpy", "apart": "lab-utils"}.items():
        (tmp_path / "packages" / name).mkdir(parents=True)
        (tmp_path / "packages" / name / "pyproject.toml").write_text(project_text(name, need))
    for folder in ("packages/b", "packages/apart", "packages", "."):
        refuse_lone_member(tmp_path / folder)
    with pytest.raises(UsageError, match=f"Run the job from {tmp_path}"):
        refuse_lone_member(tmp_path / "packages/a")
