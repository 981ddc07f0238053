#!/bin/sh
# Rewrites the constraints files from pyproject.toml. Needs uv, to which any arguments are passed.
# Versions that still fit are kept unless --upgrade or --upgrade-package NAME is given.
set -eu
cd "$(dirname "$0")/.."

lock() {
    name=$1
    shift
    uv pip compile --quiet --no-annotate --only-binary :all: \
        --python-version 3.11 --python-platform x86_64-manylinux_2_36 \
        --custom-compile-command docker/lock.sh --output-file "docker/constraints-$name.txt" "$@"
}

echo hatchling | lock build - "$@"
lock cpu pyproject.toml --extra server --extra cluster "$@"
lock cuda pyproject.toml --extra cutensor --extra cluster "$@"
lock rocm pyproject.toml --extra rocm --extra cluster "$@"
