#!/usr/bin/env bash
# Installs the lowest version of each dependency that pyproject.toml allows, and runs the demo and
# the tests of what leans most on those libraries. It takes a folder to work in, or makes one.
set -euo pipefail
cd "$(dirname "$0")/.."
work=${1:-$(mktemp -d)}
"${PYTHON:-python3}" -m venv "$work/venv"
python=$work/venv/bin/python
grep -oE '"[a-z][a-z0-9_-]*>=[0-9.]+' pyproject.toml | grep -v hatchling | sed 's/"//; s/>=/==/' > "$work/lowest.txt"
"$python" -m pip install --quiet --no-compile --constraint "$work/lowest.txt" \
  --editable ".[onnx,parquet,timm]" openpyxl peft pytest
"$python" -m pip install --quiet --no-deps fairseq==0.12.2
"$work/venv/bin/fsic" demo --out "$work/demo"
"$python" -m pytest -q tests/readers tests/preparation/test_other_tools.py tests/vlm/test_backends.py \
  tests/tutor tests/serving/test_chat.py tests/shipping/test_gguf.py
