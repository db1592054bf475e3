# Needs only Python 3.11 or later, git and make. Everything is installed into .venv.
PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

.PHONY: demo test test-slow test-vm lint docs bench picture soak pins clean

demo: $(READY)
	$(BIN)/gpud demo

# More workers than cores, as the slowest tests spend their time waiting on VMs.
test: $(READY)
	PYTHONDONTWRITEBYTECODE= tests/support/loopback-only $(BIN)/pytest -n 6 --dist worksteal -m 'not slow'

# Some need real PyTorch and Open MPI, and skip without: PATH=$PATH:$(.ci/engines) make test-slow
test-slow: $(READY)
	PYTHONDONTWRITEBYTECODE= tests/support/loopback-only $(BIN)/pytest -n 6 --dist worksteal -m slow

# Boots Debian under QEMU behind each emulated cloud. Needs root. One file: make test-vm ONLY=main_job
test-vm: $(READY)
	$(BIN)/python -m tests.real_vm.image
	PYTHONDONTWRITEBYTECODE= tests/support/loopback-only $(BIN)/pytest -n 2 --dist loadgroup \
		--timeout 1200 --durations 0 --durations-min 10 tests/real_vm$(if $(ONLY),/test_$(ONLY).py)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# One benchmark: make bench ONLY=commands
bench: $(READY) .venv-dstack/bin/dstack
	tests/support/loopback-only $(BIN)/python -m bench $(ONLY)

.venv-dstack/bin/dstack:
	$(PYTHON) -m venv .venv-dstack
	.venv-dstack/bin/pip install --quiet dstack==0.22.5

# Rewrites the reference of commands and settings from the code.
docs: $(READY)
	$(BIN)/python -m tests.cli.reference

# Redraws the README's picture of the TUI.
picture: $(READY)
	$(BIN)/python -m tests.tui.picture docs/screen.svg

soak: $(READY)
	$(BIN)/python -m tests.simulation.soak

# Rewrites the pinned development versions. Needs uv.
pins:
	uv pip compile --universal --python-version 3.11 --no-header --no-annotate \
		--group dev pyproject.toml --output-file requirements-dev.txt

clean:
	rm -rf .venv .venv-* build dist

$(READY): pyproject.toml requirements-dev.txt
	$(PYTHON) -c 'import sys; sys.exit("gpud needs Python 3.11 or later: make PYTHON=python3.11" if sys.version_info < (3, 11) else 0)'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --requirement requirements-dev.txt --editable .
	touch $@
