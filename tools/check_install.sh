#!/bin/sh
# Installs the committed tree as a repaired wheel, from the sdist and from a git URL, and runs the main job on each,
# outside the checkout. Usage: [PYTHON=python3] tools/check_install.sh
set -eu
checkout=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

"${PYTHON:-python3}" -m venv venv
PATH=$scratch/venv/bin:$PATH
pip install --quiet build auditwheel patchelf
git clone --quiet "$checkout" source
python -m build --outdir dist source
auditwheel repair --wheel-dir repaired dist/*.whl

for origin in repaired/*.whl dist/*.whl dist/*.tar.gz "git+file://$checkout"; do
    echo "== $origin"
    pip install --quiet "$origin"
    python "$checkout/tools/main_job.py"
    stoker --help >/dev/null
    pip uninstall --quiet --yes stoker
done
