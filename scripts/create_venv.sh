#!/bin/sh
# Usage: create_venv.sh [PYTHON]
# Create .venv with the version in .python-version, unless it has that version. uv fetches a missing Python.
set -eu

version=$(cat .python-version)

has_version() {
    [ "$("$1" -c 'import sys; print("%d.%d" % sys.version_info[:2])' 2>/dev/null)" = "$version" ]
}

if has_version .venv/bin/python && [ -x .venv/bin/pip ]; then
    exit 0
fi
if [ $# -gt 0 ] && ! has_version "$1"; then
    echo "Error: PYTHON=$1 is not Python $version. Leave PYTHON out, and one is found or downloaded." >&2
    exit 1
fi
if [ -d .venv ]; then
    echo "Rebuilding .venv, which is not a working Python $version environment."
fi

for python in "$@" "python$version" python3; do
    if has_version "$python" && "$python" -m venv --clear .venv >/dev/null 2>&1; then
        exit 0
    fi
done

echo "No Python $version with the venv module is on PATH, so uv will find or download one."
uv=uv
if ! command -v uv >/dev/null; then
    tools=$(mktemp -d)
    trap 'rm -rf "$tools"' EXIT
    # Outside the checkout, because pyenv refuses to start python3 where .python-version names a missing one.
    (cd "$tools" && python3 -m venv . && bin/pip install --quiet --quiet --disable-pip-version-check uv) || true
    uv=$tools/bin/uv
fi
if ! "$uv" venv --quiet --clear --no-project --python "$version" .venv; then
    echo "Error: uv could not provide Python $version. Install it, then run: make PYTHON=/path/to/python" >&2
    exit 1
fi
.venv/bin/python -m ensurepip --default-pip >/dev/null
