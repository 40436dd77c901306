#!/bin/sh
# Runs the core's tests, with many more mutated files, under AddressSanitizer and UBSan. Needs GCC.
# Usage: [PYTHON=.venv/bin/python] tools/check_sanitizers.sh [pytest arguments]
set -eu
cd "$(dirname "$0")/.."
python=$("${PYTHON:-python3}" -c 'import sys; print(sys.executable)')
build=${BUILD:-build/sanitizers}

cmake -S . -B "$build" -DSTOKER_SANITIZE=ON -DCMAKE_BUILD_TYPE=Checked -DCMAKE_CXX_FLAGS="-O1 -g1" \
    -DPython_EXECUTABLE="$python"
cmake --build "$build"

# The instrumented core takes the place of the installed one.
LD_PRELOAD="$(g++ -print-file-name=libasan.so) $(g++ -print-file-name=libstdc++.so)" \
ASAN_OPTIONS=detect_leaks=0 PYTHONMALLOC=malloc STOKER_MUTATIONS=${STOKER_MUTATIONS:-2000} \
PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 "$python" - "$build" "$@" <<'PYTHON'
import sys, pytest, stoker
sys.path.insert(0, sys.argv[1])
import _native
stoker._native = sys.modules["stoker._native"] = _native
sys.exit(pytest.main(["tests/native", "-q", "--capture=sys", "-p", "pytest_timeout", *sys.argv[2:]]))
PYTHON
