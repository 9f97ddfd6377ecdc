#!/usr/bin/env bash
# Runs the GPU tests and the benchmarks on whatever card there is, with the current Python.
# It downloads nothing and ends within ten minutes. For a machine without a network, first run
# `check_gpu.sh --pack` on one that has: it puts fairseq and its needs into wheels/, to take along.
set -uo pipefail
cd "$(dirname "$0")/.."
if [ "${1:-}" = --pack ]; then
  exec python -m pip wheel -q --no-deps -w wheels fairseq==0.12.2 'hydra-core<1.4' 'omegaconf<2.4' \
    'antlr4-python3-runtime==4.9.*' bitarray
fi
if [ -d wheels ]; then
  python -m pip install -q --no-deps --no-index --upgrade --target wheels/site wheels/*.whl || exit
  echo "import _fairseq_fsic_compat" > wheels/site/sitecustomize.py
  export PYTHONPATH=$PWD/wheels/site:$PWD/compat:$PWD
fi
python -c 'import torch; print(torch.cuda.get_device_name())' || exit

status=0
within() { echo "== ${*:2}"; timeout -k 5 "$@" || { echo "== failed with status $?"; status=1; }; }
within 220 python -m pytest -q --tb=short -n 12 tests/host/test_gpu*.py
within 170 python -m scripts.benchmark_device
for autocast in off bf16; do
  within 80 python -m scripts.benchmark --device cuda --autocast "$autocast" --repeats 2 "$@"
done
exit $status
