#!/usr/bin/env bash
# Runs the GPU tests and the benchmark on whatever card there is, with the current Python.
set -euo pipefail
cd "$(dirname "$0")/.."
python -c 'import torch; print(torch.cuda.get_device_name())'
python -m pytest -q -m gpu -n 8
for autocast in off bf16; do
  echo "--autocast $autocast"
  python scripts/benchmark.py --device cuda --autocast "$autocast" "$@"
done
