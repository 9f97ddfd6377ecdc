# Sourced by ./fsic and ./test: makes .venv, unless it already fits pyproject.toml.
# With `extras=dev`, it also gets the tests' tools.
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
venv=$root/.venv
wanted=$(cat "$root/pyproject.toml" "$root"/compat/*.p* | cksum)
if ! grep -qs "^$wanted ${extras:-}" "$venv/installed"; then
  echo "Installing into $venv. The first time takes a few minutes." >&2
  "${PYTHON:-python3}" -m venv "$venv"
  "$venv/bin/python" -m pip install --quiet --editable "${root}[${extras:-train}]" >&2
  command -v c++ >/dev/null || export READTHEDOCS=1  # fairseq then leaves out its C++, which we do not use
  "$venv/bin/python" -m pip install --quiet --no-deps fairseq==0.12.2 >&2
  echo "$wanted ${extras:-}" > "$venv/installed"
fi
