#!/usr/bin/env bash
# Installs the lowest version of each dependency that pyproject.toml allows, and runs the demo and
# the tests of what leans most on those libraries. It takes a folder to work in, or makes one.
set -euo pipefail
cd "$(dirname "$0")/.."
work=${1:-$(mktemp -d)}
"${PYTHON:-python3}" -m venv "$work/venv"
python=$work/venv/bin/python
sed -n '/^dependencies/,/^]/s/^ *"\([^">]*\)>=\([^",]*\).*/\1==\2/p' pyproject.toml > "$work/lowest.txt"
"$python" -m pip install --quiet --no-compile --constraint "$work/lowest.txt" --editable . openpyxl peft pytest
"$python" -m pip install --quiet --no-deps fairseq==0.12.2
"$work/venv/bin/fsic" demo --out "$work/demo"
"$python" -m pytest -q tests/readers tests/preparation/test_other_tools.py tests/vlm/test_backends.py
