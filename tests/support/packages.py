"""Python packages that need no network to be built or installed."""

import zipfile

# This build backend makes a wheel from `NAME.py` and the folder's pyproject.toml.
BACKEND = """
import tomllib, zipfile
def build_wheel(folder, config_settings=None, metadata_directory=None):
    project = tomllib.load(open("pyproject.toml", "rb"))["project"]
    name, needs = project["name"], project.get("dependencies", [])
    about = f"Metadata-Version: 2.1\\nName: {name}\\nVersion: 1\\n"
    about += "".join(f"Requires-Dist: {each}\\n" for each in needs)
    with zipfile.ZipFile(f"{folder}/{name}-1-py3-none-any.whl", "w") as wheel:
        wheel.write(f"{name}.py")
        wheel.writestr(f"{name}-1.dist-info/METADATA", about)
        wheel.writestr(f"{name}-1.dist-info/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true")
        wheel.writestr(f"{name}-1.dist-info/RECORD", "")
    return f"{name}-1-py3-none-any.whl"
build_editable = build_wheel
"""


def project_text(name, *needs, more=""):
    return f'[project]\nname = "{name}"\nversion = "1"\ndependencies = {list(needs)}\n{more}\n'


def write_source_tree(folder, name, code, *needs, more=""):
    building = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "pyproject.toml").write_text(project_text(name, *needs, more=more) + building)
    (folder / "backend.py").write_text(BACKEND)
    (folder / f"{name}.py").write_text(code)


def write_wheel(folder, name, code, version="1", script=None):
    folder.mkdir(parents=True, exist_ok=True)
    path, about = folder / f"{name}-{version}-py3-none-any.whl", f"{name}-{version}.dist-info"
    with zipfile.ZipFile(path, "w") as wheel:
        wheel.writestr(f"{name}.py", code)
        wheel.writestr(
            f"{about}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        )
        wheel.writestr(f"{about}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr(f"{about}/RECORD", "")
        if script:
            wheel.writestr(f"{about}/entry_points.txt", f"[console_scripts]\n{script}\n")
    return path
