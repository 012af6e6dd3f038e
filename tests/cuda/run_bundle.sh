#!/usr/bin/env bash
# The script `run` of the bundle that `tools/dev bundle` makes.
set -uo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")" || exit

usage() {
    cat <<'END'
Usage: run [--stand-in] [PART]...

Runs zcoll's GPU tests and benchmarks, and ends with a summary. The parts, by default all:
  tests       results, streams, failures, and NCCL where there are two GPUs
  sanitizer   the tests again under compute-sanitizer, if that is installed
  bench       all-reduce between threads and between processes, beside a plain copy
  gloo        against Gloo, if python3 (or $PYTHON) is 3.11 or later and has torch with CUDA

--stand-in checks the bundle itself, on host memory, where there is no GPU.
The exit status is 0 if all that ran passed and met its target, 77 if there is no GPU, and otherwise 1.
END
}

libraries=$PWD/lib mode=(--gpu) sizes=64K:256M:4 parts=() summary=() status=0
for argument in "$@"; do
    case $argument in
    --stand-in) libraries+=:$PWD/bin/stand-ins mode=() sizes=64K ;;
    tests | sanitizer | bench | gloo) parts+=("$argument") ;;
    -h | --help) usage && exit ;;
    *) usage >&2 && exit 2 ;;
    esac
done
((${#parts[@]})) || parts=(tests sanitizer bench gloo)

# Every job stays on this host.
export NCCL_SOCKET_IFNAME=lo

bundled() {
    LD_LIBRARY_PATH=$libraries${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH} "$@"
}

# [verdict=WORD] attempt TITLE COMMAND...
attempt() {
    printf '\n== %s\n' "$1"
    if "${@:2}"; then
        summary+=("$(printf '%-8s %s' "${verdict:-passed}" "$1")")
    else
        summary+=("FAILED   $1")
        status=1
    fi
}

run_tests() {
    for program in bin/test_cuda*; do
        attempt "${program#bin/}" bundled "$program" "${mode[@]}"
    done
}

# Some calls of the driver are meant to fail, and zcoll then takes another way.
run_sanitizer() {
    local sanitizer
    sanitizer=$(PATH=$PATH:/usr/local/cuda/bin command -v compute-sanitizer)
    if [[ -z $sanitizer || ${#mode[@]} == 0 ]]; then
        summary+=("skipped  compute-sanitizer, which needs a GPU and must be installed")
        return
    fi
    for program in bin/test_cuda{_kernels,_vectors,,_failures}; do
        attempt "${program#bin/} under compute-sanitizer" bundled "$sanitizer" --error-exitcode 1 \
            --target-processes all --report-api-errors no "$program" --gpu
    done
}

run_bench() {
    if ((${#mode[@]})); then
        attempt "threads on one GPU, at 60% of a copy's rate" bundled bin/bench_cuda_threads --gpu 60
    else
        verdict=ran attempt "threads on one GPU" bundled bin/bench_cuda_threads
    fi
    verdict=ran attempt "processes" bundled bin/zcoll bench -n 2 --device cuda --sizes "$sizes"
    verdict=ran attempt "processes, staged" bundled bin/zcoll bench -n 2 --device cuda \
        --sizes "$sizes" --link tcp
}

run_gloo() {
    local python=${PYTHON:-python3} arguments=(--target 10) first=${CUDA_VISIBLE_DEVICES:-0}
    local title="10 times Gloo, on one GPU" verdict=passed
    local check='import sys, torch; sys.exit(sys.version_info < (3, 11) or not ("cpu" in sys.argv or torch.cuda.is_available()))'
    ((${#mode[@]})) || arguments=(--device cpu --mib 1) title="against Gloo" verdict=ran
    if ! "$python" -c "$check" "${arguments[@]}" 2>/dev/null; then
        summary+=("skipped  Gloo, since $python is too old or has no torch with CUDA")
        return
    fi
    attempt "$title" env CUDA_VISIBLE_DEVICES="${first%%,*}" \
        PYTHONPATH="$PWD/python${PYTHONPATH:+:$PYTHONPATH}" "$python" compare_cuda.py "${arguments[@]}"
}

# No test has this name, so it only looks for a GPU.
answer=$(bundled bin/test_cuda "${mode[@]}" none 2>&1)
case $? in
0) ;;
77) echo "$answer" && exit 77 ;;
*) printf '%s\n' "$answer" "The bundle needs a glibc as new as that of the machine that made it." && exit 1 ;;
esac

for part in "${parts[@]}"; do
    case $part in
    tests) run_tests ;;
    sanitizer) run_sanitizer ;;
    bench) run_bench ;;
    gloo) run_gloo ;;
    esac
done
printf '\n== Summary%s\n' "$( ((${#mode[@]})) || echo ", on the stand-in and not on a GPU")"
printf '%s\n' "${summary[@]}"
exit $status
