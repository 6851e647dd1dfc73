#!/usr/bin/env bash
# Gathers a binary, its libraries and their notices in a folder that runs on another machine.
# Usage: make-dist.sh BINARY FOLDER
set -euo pipefail
binary=$1 folder=$2
here=$(dirname "$0")

# These belong to the host: its GPU driver may need newer ones than this machine has.
hosts_own='^(ld-linux.*|lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+)\.so\..*)$'
loaded_at_run_time=(libopenblas.so.0 libOpenCL.so.1 libclblast.so.1)
compiled_in=(/usr/include/Random123/philox.h /usr/include/xxhash.h)

for tool in patchelf dpkg; do
    command -v "$tool" >/dev/null || { echo "make dist needs $tool. Install it." >&2 && exit 1; }
done

libraries() {
    local optional
    mapfile -t optional < <(PATH=$PATH:/sbin ldconfig -p |
        awk -v names=" ${loaded_at_run_time[*]} " 'index(names, " " $1 " ") && !seen[$1]++ {print $NF}')
    printf '%s\n' "${optional[@]}"
    ldd "$binary" "${optional[@]}" | awk '$2 == "=>" {print $3}'
}

# dpkg knows a file by its path either before or after /lib was merged into /usr/lib.
copy_notice() {
    local file package
    file=$(readlink -f "$1")
    package=$({ dpkg -S "$file" 2>/dev/null || dpkg -S "${file#/usr}"; } | cut -d: -f1)
    cp "/usr/share/doc/$package/copyright" "$folder/licenses/$package"
}

rm -rf "$folder"
mkdir -p "$folder/lib" "$folder/licenses"
cp "$here"/dist/{README,check,beside_numpyro.py} "$folder"
strip -o "$folder/bnnd" "$binary"
patchelf --set-rpath "\$ORIGIN/lib" "$folder/bnnd"
for library in $(libraries | sort -u); do
    name=$(basename "$library")
    [[ $name =~ $hosts_own ]] && continue
    cp "$library" "$folder/lib/$name"
    patchelf --set-rpath "\$ORIGIN" "$folder/lib/$name"
    copy_notice "$library"
done
for header in "${compiled_in[@]}"; do copy_notice "$header"; done
cp -rL /usr/share/common-licenses "$folder/licenses/common-licenses"
echo "$folder is ready: copy it to the GPU's machine and run ./check in it."
