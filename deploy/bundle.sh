#!/usr/bin/env bash
# Gathers a binary, its libraries and their notices in a folder that runs on another machine.
# Usage: bundle.sh BINARY FOLDER
set -euo pipefail
binary=$1 folder=$2

# These belong to the host: its GPU driver may need newer ones than this machine has.
hosts_own='/(ld-linux.*|lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+)\.so\..*)$'
loaded_at_run_time=(libopenblas.so.0 libOpenCL.so.1 libclblast.so.1)

for tool in patchelf dpkg; do
    command -v "$tool" >/dev/null || { echo "Bundling needs $tool. Install it." >&2 && exit 1; }
done

list_libraries() {
    local optional
    mapfile -t optional < <(PATH=$PATH:/sbin ldconfig -p |
        awk -v names=" ${loaded_at_run_time[*]} " 'index(names, " " $1 " ") && !seen[$1]++ {print $NF}')
    printf '%s\n' "${optional[@]}"
    ldd "$binary" "${optional[@]}" | awk '$2 == "=>" {print $3}'
}

rm -rf "$folder"
mkdir -p "$folder/lib"
strip -o "$folder/bnnd" "$binary"
patchelf --set-rpath "\$ORIGIN/lib" "$folder/bnnd"
mapfile -t libraries < <(list_libraries | grep . | grep -Ev "$hosts_own" | sort -u)
cp "${libraries[@]}" "$folder/lib"
patchelf --set-rpath "\$ORIGIN" "$folder"/lib/*
"$(dirname "$0")/notices.sh" "$binary" "$folder/licenses" "${libraries[@]}"
cp -rL /usr/share/common-licenses "$folder/licenses/common-licenses"
