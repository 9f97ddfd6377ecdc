#!/usr/bin/env bash
# Runs the GPU tests and the benchmarks on whatever card there is, with the current Python and the
# default settings. It downloads nothing, and ends within ten minutes.
#
#   check_gpu.sh --pack [3.12]   with a network and `zip`: puts into wheels/ what a machine with
#                                that Python, torch, torchvision, SciPy and transformers may lack
#   check_gpu.sh --rehearse      without a card: the tests run on their stand-in, and no benchmark
set -uo pipefail
cd "$(dirname "$0")/.."
python=${PYTHON:-python3}

if [ "${1:-}" = --pack ]; then
  set -e
  rm -f wheels/*.whl
  # Both build as pure Python, and so suit any version.
  READTHEDOCS=1 "$python" -m pip wheel -q --no-deps --no-cache-dir -w wheels \
    fairseq==0.12.2 'antlr4-python3-runtime==4.9.*'
  platforms=()
  for name in 2_28 2_27 2_17; do platforms+=(--platform "manylinux_${name}_x86_64"); done
  download=("$python" -m pip download -q --only-binary=:all: -d wheels "${platforms[@]}")
  download+=(--platform manylinux2014_x86_64 ${2:+--python-version "$2"})
  "${download[@]}" --no-deps -r scripts/check_gpu.txt
  "${download[@]}" pydantic  # with the one version of its core that fits it
  # These parts are large, and never read.
  zip -q -d wheels/pycocoevalcap*.whl '*.jar' '*.gz'
  zip -q -d wheels/fairseq*.whl 'fairseq/examples/*'
  zip -q -d wheels/tensorboard*.whl '*/webfiles.zip'
  du -sh wheels
  exit
fi

if [ -d wheels ]; then
  site=$(mktemp -d)
  trap 'rm -r "$site"' EXIT
  "$python" -m pip install -q --no-deps --no-index --no-compile --target "$site" wheels/*.whl || exit
  echo "import _fairseq_fsic_compat" > "$site/sitecustomize.py"
  export PYTHONPATH=$site:$PWD/compat:$PWD
fi

if [ "${1:-}" = --rehearse ]; then
  FSIC_STAND_IN=1 "$python" -m pytest -q --tb=short tests/host/test_gpu*.py "${@:2}" &&
    "$python" -c 'import scripts.benchmark, scripts.benchmark_device'
  exit
fi
"$python" -c 'import torch; print(torch.cuda.get_device_name())' || exit

status=0
within() { echo "== ${*:2}"; timeout -k 5 "$@" || { echo "== failed with status $?"; status=1; }; }
within 220 "$python" -m pytest -q --tb=short -n 12 tests/host/test_gpu*.py
within 170 "$python" -m scripts.benchmark_device
within 160 "$python" -m scripts.benchmark --device cuda --repeats 2 "$@"
exit $status
