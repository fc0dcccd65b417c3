#!/usr/bin/env bash
# The nightly GPU run, offline, on the backends that this machine has. See docs/gpu.md.
# Arguments go to `opconform run`. --check-machine only names what is missing.
set -uo pipefail
cd "$(dirname "$0")/.." || exit 2

status=0
fail() { echo "FAILED: $1" >&2; status=1; }

nvidia-smi -L 2>/dev/null || fail "no GPU, which torch_cuda, tensorrt and tensorrt_builtin need"
command -v "${CUDACXX:-nvcc}" >/dev/null || fail "no nvcc, which builds the CUDA kernels"
[[ ${1:-} == --check-machine ]] && exit $status
((status == 0)) || exit $status

out=.opconform/gpu
rm -rf $out && mkdir -p $out && nvidia-smi >$out/hardware.txt
export OPCONFORM_CUDA=ON
# One case may build several engines, and a CUDA context takes much memory.
export OPCONFORM_CASE_SECONDS=${OPCONFORM_CASE_SECONDS:-120}
export OPCONFORM_WORKER_BYTES=${OPCONFORM_WORKER_BYTES:-16e9}

# pytest comes first, since it rebuilds the kernels.
python -m pytest -q suites/gpu/test_large_tensors.py --junitxml=$out/junit-large.xml ||
  fail "tensors of over 2^31 elements"
python -m pytest -q suites/gpu/test_users_kernels.py --junitxml=$out/junit-users.xml ||
  fail "users' kernels"
if command -v compute-sanitizer >/dev/null; then
  # torch's caching allocator would hide an overrun inside one of its blocks. CUDA starts late, and
  # torch makes calls that it expects to fail.
  PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --tool memcheck --error-exitcode 1 \
    --launch-timeout 0 --report-api-errors no \
    --target-processes application-only --log-file $out/sanitizer.txt \
    python -m pytest -q suites/gpu/test_in_one_process.py --junitxml=$out/junit-sanitizer.xml ||
    fail "compute-sanitizer, see $out/sanitizer.txt"
else
  echo "NOT RUN: the memory check, since there is no compute-sanitizer" | tee $out/sanitizer.txt >&2
fi
python -m opconform run --profile nightly --report $out/report --junit $out/junit.xml \
  --backend torch_cuda --backend tensorrt --backend tensorrt_builtin \
  --backend onnxruntime_cuda --require torch_cuda "$@" ||
  fail "conformance, see $out/report/report.html"
exit $status
