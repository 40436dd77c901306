#!/bin/sh
# Runs tests on Linux as they would run on macOS: with spawned workers, and without the calls that only Linux has.
# Usage: [PYTHON=.venv-dev/bin/python] tools/check_without_linux.sh [pytest arguments]
set -eu
cd "$(dirname "$0")/.."
PYTHONPATH=$PWD/tools/without_linux "${PYTHON:-.venv-dev/bin/python}" -m pytest --start-method spawn -m "not linux" "$@"
