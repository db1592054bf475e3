"""Only `gpud.machines` changes a machine's record."""

import ast
from pathlib import Path

import gpud

PACKAGE = Path(gpud.__file__).parent
FEATURES = ("daemon", "images", "jobs", "local", "money", "offers", "policy", "recovery")
# These only fill in records that are not stored yet.
BUILDERS = {"jobs/plans.py", "recovery/candidates.py", "recovery/rebuild.py"}


def assignments_to_a_machine(source):
    nodes = (node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Attribute))
    targets = (ast.unparse(node) for node in nodes if isinstance(node.ctx, ast.Store))
    return [each for each in targets if "machine" in each.split(".")[:-1]]


def test_no_other_package_assigns_to_it():
    assert assignments_to_a_machine("handle.machine.status.used = True")
    paths = (path for name in FEATURES for path in (PACKAGE / name).rglob("*.py"))
    found = {str(x.relative_to(PACKAGE)): assignments_to_a_machine(x.read_text()) for x in paths}
    assert {name for name, targets in found.items() if targets} <= BUILDERS
