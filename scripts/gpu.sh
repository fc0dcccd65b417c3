#!/usr/bin/env bash
# The run on a GPU: see docs/gpu.md, or --help.
exec python "$(dirname "$0")/gpu_run.py" "$@"
