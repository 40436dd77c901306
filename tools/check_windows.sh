#!/bin/bash
# Builds the core for Windows, and runs the main job and the loader's tests under Wine.
# Needs micromamba, uv, cmake, ninja and Debian's wine, wine64 and g++-mingw-w64-x86-64-posix.
# Usage: [BUILD=build/windows] tools/check_windows.sh [pytest arguments]
set -euo pipefail
cd "$(dirname "$0")/.."
mkdir -p "${BUILD:=build/windows}"
build=$(cd "$BUILD" && pwd)
packages=$build/site-packages # Under any other name, Hypothesis would parse all of them.

export WINEPREFIX="$build/prefix" WINEDEBUG=-all
# NumPy needs more of the C library than Wine's has, and conda-forge's Python brings Microsoft's.
# The C++ runtime must then be Microsoft's too, or an exception inside torch corrupts the heap.
export WINEDLLOVERRIDES="ucrtbase,vcruntime140,vcruntime140_1,msvcp140=n,b;mscoree,mshtml,winedbg.exe="
export KMP_AFFINITY=disabled # Wine lacks the call with which OpenMP would ask for the processors.
export PYTHONPATH="Z:$PWD/src;Z:$packages" PYTHONPYCACHEPREFIX="Z:$build/bytecode"
unset PYTHONDONTWRITEBYTECODE # Or every worker would compile torch again.

[ -d "$build/python" ] ||
    micromamba create --yes --quiet --prefix "$build/python" --platform win-64 --channel conda-forge python=3.11
[ -d "$packages" ] ||
    uv pip install --python-platform windows --python-version 3.11 --only-binary :all: --target "$packages" \
        --requirements pyproject.toml --extra coco --extra demo --extra dicom --extra remote --extra tables \
        --extra yolo cloudpickle hypothesis matplotlib nanobind pandas psutil pytest pytest-timeout
[ -d "$WINEPREFIX" ] || wine winecfg -v win10

# CMake would run the interpreter to find its headers, so the module is built without it.
cat >"$build/build.ninja" <<NINJA
rule compile
  command = x86_64-w64-mingw32-g++-posix -std=c++20 -O2 -Wall -ffp-contract=off -fno-trapping-math \$
    -fno-strict-aliasing -Wa,-muse-unaligned-vector-move -DMS_WIN64 -DNDEBUG -isystem $build/python/include \$
    -isystem $packages/nanobind/include -isystem $packages/nanobind/ext/robin_map/include -MMD -c \$in -o \$out
  description = \$name
  depfile = objects/\$name.d
rule link
  command = x86_64-w64-mingw32-g++-posix -shared -static -s \$in $build/python/python311.dll -o \$out
NINJA
objects=
for source in "$PWD"/csrc/*.cpp "$PWD"/csrc/*/*.cpp "$packages/nanobind/src/nb_combined.cpp"; do
    name=$(basename "$source" .cpp)
    objects="$objects objects/$name.o"
    printf 'build objects/%s.o: compile %s\n  name = %s\n' "$name" "$source" "$name" >>"$build/build.ninja"
done
echo "build $PWD/src/stoker/_native.pyd: link $objects" >>"$build/build.ninja"
ninja -C "$build" -j 2

python() {
    # Under Wine, Python does not start if a standard stream is a file or /dev/null.
    : | wine "$build/python/python.exe" -u "$@" 2>&1 | cat
}

python tools/main_job.py
[ $# -gt 0 ] || set -- tests/test_system.py tests/loader
python -m pytest "$@"
