#!/usr/bin/env bash
# Makes the platform wheel: the Python client's own wheel, with the daemon and its libraries added.
# Usage: make-wheel.sh BINARY PYTHON FOLDER
set -euo pipefail
binary=$1 python=$2 folder=$3
here=$(dirname "$0")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

"$python" -m flit_core.wheel --outdir "$scratch" "$here/../clients/python" >/dev/null
"$python" -m wheel unpack --dest "$scratch/unpacked" "$scratch"/*.whl >/dev/null
root=$(echo "$scratch"/unpacked/*)
information=$(echo "$root"/*.dist-info)

"$here/bundle.sh" "$binary" "$root/bnnd/daemon"
# Only this wheel has the command, which would otherwise hide an installed daemon's.
printf '[console_scripts]\nbnnd = bnnd._local:run_bundled\n' >"$information/entry_points.txt"

# It needs this machine's C library or a later one, and nothing else (PEP 600).
platform=manylinux_$(getconf GNU_LIBC_VERSION | sed 's/.* //; s/\./_/')_$(uname -m)
sed -i -e "s/^Tag: .*/Tag: py3-none-$platform/" -e 's/^\(Root-Is-Purelib:\).*/\1 false/' \
    "$information/WHEEL"
mkdir -p "$folder"
rm -f "$folder"/bnnd-*.whl
"$python" -m wheel pack --dest-dir "$folder" "$root"
