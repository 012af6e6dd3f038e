#!/usr/bin/env bash
# Installs a build, moves the prefix, and uses zcoll in each way that an outside project can.
# Usage: test_install.sh BUILD_FOLDER LIBDIR
set -Eeuo pipefail
trap 'echo "failed: $BASH_COMMAND" >&2' ERR

here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
prefix=$work/moved
libdir=$prefix/$2

cmake --install "$1" --prefix "$work/installed"
mv "$work/installed" "$prefix"

needs_shared_zcoll() {
    [[ $(readelf --dynamic "$1") == *libzcoll.so* ]] && echo yes || echo no
}

# check_program PROGRAM yes|no: whether it should use the shared library.
check_program() {
    "$1"
    test "$(needs_shared_zcoll "$1")" = "$2"
}

# check_project FOLDER CMAKE_ARG
check_project() {
    cmake -S "$here" -B "$1" "$2"
    cmake --build "$1" --parallel "$(nproc)"
    for language in c cpp; do
        check_program "$1/${language}_zcoll" yes
        check_program "$1/${language}_zcoll_static" no
    done
}

echo "== The shared library exports exactly what the headers declare"
diff <(grep -rhzoP '\nZCOLL_API[^(]*\b\Kzcoll_\w+(?=\()' "$prefix/include" | tr '\0' '\n' | sort) \
    <(nm --dynamic --defined-only --format=just-symbols "$libdir/libzcoll.so" | sort)

echo "== The archive holds only zcoll_ names, and no code that ties it to one compiler"
nm --extern-only --defined-only --format=just-symbols "$libdir/libzcoll.a" |
    awk '!/^zcoll_/ {print; found = 1} END {exit found}'
readelf --wide --sections "$libdir/libzcoll.a" |
    awk '/gnu\.lto/ {print; found = 1} END {exit found}'

echo "== The program finds its library"
"$prefix/bin/zcoll" run -n 1 -- true
test "$(ldd "$prefix/bin/zcoll" | awk '/libzcoll/ {print $3}')" -ef "$libdir/libzcoll.so"

echo "== pkg-config"
export PKG_CONFIG_PATH=$libdir/pkgconfig
read -ra shared_flags <<<"$(pkg-config --cflags --libs zcoll)"
read -ra static_flags <<<"$(pkg-config --static --cflags --libs zcoll)"
for language in c c++; do
    compile=(cc -std=c11)
    [[ $language == c ]] || compile=(c++ -std=c++11)
    compile+=(-Wall -Wextra -Wpedantic -Werror -x "$language" "$here/consumer.c" -o "$work/program")
    "${compile[@]}" "${shared_flags[@]}" -Wl,-rpath,"$libdir"
    check_program "$work/program" yes
    "${compile[@]}" "${static_flags[@]/#-lzcoll/-l:libzcoll.a}"
    check_program "$work/program" no
done

echo "== find_package"
check_project "$work/found" -DCMAKE_PREFIX_PATH="$prefix"

echo "== add_subdirectory, which builds only the libraries"
check_project "$work/embedded" -DZCOLL_SOURCE="$here/../.."
test ! -e "$work/embedded/zcoll/bin/zcoll"
test ! -e "$work/embedded/zcoll/tests"
