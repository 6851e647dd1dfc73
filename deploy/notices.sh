#!/usr/bin/env bash
# Gathers the licence notices of the code that is compiled into a binary, and of any further files.
# Usage: notices.sh BINARY FOLDER [FILE...]
set -euo pipefail
binary=$1 folder=$2
shift 2

compiled_in=(/usr/include/Random123/philox.h /usr/include/xxhash.h /usr/share/javascript/chart.js/chart.min.js)

# dpkg knows a file by its path either before or after /lib was merged into /usr/lib.
package_of() {
    local file
    file=$(readlink -f "$1")
    { dpkg -S "$file" 2>/dev/null || dpkg -S "${file#/usr}"; } | cut -d: -f1
}

# The nvcc on the path may be a link or a script in another folder, so ask it where it lives.
cuda_toolkit() {
    "$(command -v nvcc || echo /usr/local/cuda/bin/nvcc)" --dryrun -E -x cu /dev/null 2>&1 |
        sed -n 's|^#\$ _HERE_=\(.*\)/bin$|\1|p'
}

# Each way of installing the toolkit puts its licence somewhere else.
copy_cuda_notice() {
    local toolkit licence
    toolkit=$(cuda_toolkit || true)
    for licence in "$toolkit"/{EULA.txt,LICENSE,dist-info/nvidia_curand*/licenses/*} \
        /usr/share/doc/{libcurand,nvidia-cuda}-dev*/copyright /NGC-DL-CONTAINER-LICENSE; do
        [ -f "$licence" ] && cp "$licence" "$folder/cuda-toolkit" && return
    done
    echo "The CUDA toolkit's licence was not found. Put its EULA.txt in ${toolkit:-the folder of the toolkit}." >&2
    return 1
}

mkdir -p "$folder"
cat >"$folder/README" <<'END'
Each file here is the notice of the Debian package that it is named after. Code of that package is
compiled into bnnd, or lies beside it as a library, unchanged but for its search path and, in ICU,
the removal of unused data. `apt-get source NAME` fetches its source. cuda-toolkit, if it is here,
is Nvidia's licence for the Philox generator of cuRAND, which the CUDA kernels contain.
END
for file in "${compiled_in[@]}" "$@"; do
    package=$(package_of "$file")
    cp "/usr/share/doc/$package/copyright" "$folder/$package"
done
fatbin_header='\x50\xed\x55\xba\x01\x00\x10\x00'
if LC_ALL=C grep -qaP "$fatbin_header" "$binary"; then copy_cuda_notice; fi
