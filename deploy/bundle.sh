#!/usr/bin/env bash
# Gathers a binary, its libraries and their notices in a folder that runs on another machine.
# Usage: bundle.sh BINARY FOLDER
set -euo pipefail
binary=$1 folder=$2

# These belong to the host: its GPU driver may need newer ones than this machine has.
hosts_own='/(ld-linux.*|lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+)\.so\..*)$'
loaded_at_run_time=(libopenblas.so.0 libOpenCL.so.1 libclblast.so.1)

for tool in patchelf dpkg icupkg; do
    command -v "$tool" >/dev/null || { echo "Bundling needs $tool. Install it." >&2 && exit 1; }
done

list_libraries() {
    local optional
    mapfile -t optional < <(PATH=$PATH:/sbin ldconfig -p |
        awk -v names=" ${loaded_at_run_time[*]} " 'index(names, " " $1 " ") && !seen[$1]++ {print $NF}')
    printf '%s\n' "${optional[@]}"
    ldd "$binary" "${optional[@]}" | awk '$2 == "=>" {print $3}'
}

# Of ICU's 30 MB of data, bnnd needs only the character sets. The rest is locales and the like.
keep_only_charsets() (
    local library=$1 scratch name
    scratch=$(mktemp -d)
    trap 'rm -rf "$scratch"' EXIT
    cd "$scratch"
    name=icudt${library##*.}
    objcopy -O binary --only-section=.rodata "$library" "${name}l.dat"
    icupkg --list "${name}l.dat" | grep -Ev '\.cnv$|^cnvalias\.icu$' >unused.txt
    icupkg --ignore-deps --remove unused.txt "${name}l.dat"
    PATH=$PATH:/usr/sbin genccode --assembly gcc --entrypoint "$name" "${name}l.dat" >/dev/null
    cc -shared -nostdlib -z noexecstack -Wl,-soname,"${library##*/}" ./*.[sS] -o "$library"
)

rm -rf "$folder"
mkdir -p "$folder/lib"
strip -o "$folder/bnnd" "$binary"
patchelf --set-rpath "\$ORIGIN/lib" "$folder/bnnd"
mapfile -t libraries < <(list_libraries | grep . | grep -Ev "$hosts_own" | sort -u)
cp "${libraries[@]}" "$folder/lib"
keep_only_charsets "$(realpath "$folder"/lib/libicudata.so.*)"
patchelf --set-rpath "\$ORIGIN" "$folder"/lib/*
"$(dirname "$0")/notices.sh" "$binary" "$folder/licenses" "${libraries[@]}"
cp -rL /usr/share/common-licenses "$folder/licenses/common-licenses"
