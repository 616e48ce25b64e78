#!/usr/bin/env bash
# Every test and benchmark that needs a GPU, with the `python` on the PATH. It installs nothing and needs no
# network. The steps' limits add up to under ten minutes, and a step that fails stops no other.
#   check-gpu.sh [STEP...]    Steps that are named run alone, with no limit.
set -u
cd "$(dirname "$0")/.."
export PYTHONUNBUFFERED=1
chosen=$*
failed=()

step() {
    local seconds=$1 name=$2
    shift 2
    if [[ $chosen ]]; then
        [[ " $chosen " == *" $name "* ]] || return 0
        seconds=0
    fi
    printf '\n## %s\n\n' "$name"
    timeout --signal INT --kill-after 3 "$seconds" "$@" || failed+=("$name (status $?)")
}

pytest=(python -m pytest -q -m gpu -rfEs --tb=short)
sanitizer=(compute-sanitizer --error-exitcode 1 --report-api-errors no)

step 30 doctor python -m foveal doctor
step 130 tests "${pytest[@]}" tests/gpu tests/camera/test_loop_on_gpu.py tests/camera/test_video.py
step 50 memcheck "${sanitizer[@]}" "${pytest[@]}" tests/gpu/test_fit_kernel.py tests/gpu/test_selection_kernels.py
step 35 racecheck "${sanitizer[@]}" --tool racecheck "${pytest[@]}" tests/gpu/test_doctor.py
step 60 selection python benchmarks/selection.py
step 70 frames python benchmarks/frames.py
step 170 stages python benchmarks/stages.py

((${#failed[@]})) || exit 0
printf '\nFailed; status 124 means out of time:\n'
printf '  %s\n' "${failed[@]}"
exit 1
