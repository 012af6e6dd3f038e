#!/usr/bin/env bash
# bundle.sh BUILD WHEEL FOLDER: gather the GPU tests and benchmarks, with every library that they
# need but the C library, into FOLDER and FOLDER.tar.gz. `tools/dev bundle` runs this.
set -euo pipefail
build=$1 wheel=$2 folder=$3
here=$(dirname "${BASH_SOURCE[0]}")
limit_mib=60

if [[ ! -s $build/cuda/kernels.fatbin ]]; then
    echo "$0: $build has no GPU kernels; it needs nvcc from CUDA 12 or later" >&2
    exit 1
fi

rm -rf "$folder"
mkdir -p "$folder"/{bin/stand-ins,lib,licenses}
cp "$build"/tests/{test,bench}_cuda* "$build/bin/zcoll" "$folder/bin"
cp "$build"/tests/stand-ins/lib{cuda.so.1,nccl.so.2} "$folder/bin/stand-ins"
cp "$here/run_bundle.sh" "$folder/run"
cp "$here/../../tools/compare/compare_cuda.py" "$here/../../LICENSE" "$folder"
python3 -m zipfile --extract "$wheel" "$folder/python"

ldd "$build"/tests/test_cuda* "$build/bin/zcoll" | sed -n 's/.* => \(.*\) (0x.*/\1/p' | sort -u |
    while read -r library; do
        package=$({ dpkg-query -S "*/${library##*/}" 2>/dev/null || true; } | sed -n '1s/[:,].*//p')
        [[ $package != libc6* ]] || continue
        cp "$library" "$folder/lib"
        [[ ! -e /usr/share/doc/$package/copyright ]] ||
            cp "/usr/share/doc/$package/copyright" "$folder/licenses/$package"
    done

size_mib=$(du -sm --apparent-size "$folder" | cut -f1)
if ((size_mib >= limit_mib)); then
    echo "$0: $folder has $size_mib MiB, and must have under $limit_mib" >&2
    exit 1
fi
tar -czf "$folder.tar.gz" -C "$(dirname "$folder")" "$(basename "$folder")"
echo "$folder.tar.gz unpacks to $size_mib MiB; there, start $(basename "$folder")/run"
