#!/bin/sh
# Compares the vector kernels of the architecture that this machine is not with the portable ones.
# Needs Debian's qemu-user, and g++-aarch64-linux-gnu or g++-x86-64-linux-gnu.
set -eu
cd "$(dirname "$0")/.."
if [ "$(uname -m)" = x86_64 ]; then other=aarch64; else other=x86_64; fi
build=${BUILD:-build/$other}

mkdir -p "$build"
"$other-linux-gnu-g++" -std=c++20 -O3 -Wall -Wextra -ffp-contract=off -fno-trapping-math -static -Icsrc \
    tools/compare_kernels.cpp csrc/kernels*.cpp csrc/decode_avx2.cpp csrc/blur.cpp csrc/colour.cpp \
    csrc/geometry.cpp csrc/output.cpp csrc/program.cpp csrc/resample.cpp -o "$build/compare_kernels"
"qemu-$other" -cpu max "$build/compare_kernels"
