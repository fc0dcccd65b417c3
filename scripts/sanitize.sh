#!/usr/bin/env bash
# Runs the kernels under AddressSanitizer and UBSan, on valid and invalid generated input.
# Arguments go to `opconform run`. Needs GCC.
set -euo pipefail
cd "$(dirname "$0")/.."

flags="-O1 -g1 -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all"
cmake -S native -B build/sanitize -G Ninja -DOPCONFORM_CUDA=OFF -DCMAKE_CXX_FLAGS="$flags" >/dev/null
cmake --build build/sanitize
[[ ${1:-} == --build-only ]] && exit

# Python is not built with the sanitizer, so its runtime must load first, and C++'s with it.
LD_PRELOAD="$(c++ -print-file-name=libasan.so) $(c++ -print-file-name=libstdc++.so)" \
  ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1:quarantine_size_mb=16 \
  SANITIZED_LIBRARY=build/sanitize/libopconform_ops.so PYTHONPATH=suites/selftest \
  opconform run --plugin sanitized --check values --check gradients --check invalid \
  --backend sanitized_portable --require sanitized_portable --require sanitized_onnxruntime "$@"
