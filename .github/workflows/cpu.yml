name: CPU

on: [push, pull_request]

permissions:
  contents: read

concurrency:
  group: cpu-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    strategy:
      matrix:
        share: [1, 2, 3, 4, 5, 6, 7, 8]
    env:
      SLOW_SHARE: ${{ matrix.share }}/8
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - uses: mamba-org/setup-micromamba@v2
      - run: .ci/run
      - uses: actions/upload-artifact@v4
        if: failure()
        with:
          name: failures-${{ matrix.share }}
          path: .opconform
          include-hidden-files: true
          if-no-files-found: ignore
