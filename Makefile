# `make demo` and `make test` each set up a virtual environment of their own on first use.
PYTHON ?= python3
CORE := pyproject.toml CMakeLists.txt $(wildcard csrc/*.* csrc/*/*)

.PHONY: demo docs test clean

# The folder goes through the environment, so that no character in its name means anything to the shell.
demo: export FOLDER := $(value DATA)
demo: .venv-demo/installed
	.venv-demo/bin/python -m benchmarks.demo $${FOLDER:+-- "$$FOLDER"}

docs: .venv-dev/installed
	.venv-dev/bin/python -m mkdocs build --strict

test: .venv-dev/installed docs
	.venv-dev/bin/ruff check .
	.venv-dev/bin/ruff format --check .
	.venv-dev/bin/mypy
	.venv-dev/bin/lint-imports
	.venv-dev/bin/python -m compileall -q src benchmarks # Many tests start an interpreter.
	.venv-dev/bin/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

.venv-%/installed: $(CORE)
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --editable ".[$*]"
	touch $@

clean:
	rm -rf .venv-demo .venv-dev build dist site wheelhouse
