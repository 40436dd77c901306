#!/bin/sh
# Runs tests with exactly the release that each lower bound in pyproject.toml names. Needs uv.
# Usage: [BUILD=build/oldest] tools/check_oldest.sh [pytest arguments]
set -eu
cd "$(dirname "$0")/.."
build=${BUILD:-build/oldest}

mkdir -p "$build"
build=$(cd "$build" && pwd)
grep -oE '"[a-z][][a-z0-9_-]*>=[0-9.]+' pyproject.toml | sed -E 's/"|\[.*\]//g; s/>=/==/' >"$build/bounds.txt"
if ! cmp -s "$build/bounds.txt" "$build/installed.txt"; then
    uv venv --quiet --clear --python "${PYTHON:-3.11}" "$build/venv"
    # Hugging Face datasets declares no release that takes both the oldest pyarrow and the oldest fsspec.
    echo datasets >"$build/left-out.txt"
    uv pip install --python "$build/venv" --constraints "$build/bounds.txt" --excludes "$build/left-out.txt" \
        --build-constraints "$build/bounds.txt" --config-settings-package "stoker:build-dir=$build/core" \
        --editable ".[dev]"
    uv pip install --python "$build/venv" --no-deps datasets==3.6.0 dill==0.3.8 multiprocess==0.70.16 xxhash
    cp "$build/bounds.txt" "$build/installed.txt"
fi
unset PYTHONDONTWRITEBYTECODE # uv has compiled nothing.
"$build/venv/bin/python" -m pytest "$@"
