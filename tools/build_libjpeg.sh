#!/bin/sh
# Installs libjpeg-turbo in a manylinux container, whose own is too old for the core.
set -eu
cd "$(mktemp -d)"
dnf install --assumeyes --enablerepo=powertools nasm
git clone --depth 1 --branch 2.1.5.1 https://github.com/libjpeg-turbo/libjpeg-turbo source
cmake -S source -B build -DCMAKE_INSTALL_PREFIX=/usr -DCMAKE_POLICY_VERSION_MINIMUM=3.5 \
    -DREQUIRE_SIMD=ON -DENABLE_STATIC=OFF -DWITH_TURBOJPEG=OFF
cmake --build build --parallel --target install
cp source/jpegint.h /usr/include  # Not installed by default, and the faster Huffman decoder needs it.
