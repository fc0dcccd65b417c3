# Never on pull requests: they would run anyone's code on the self-hosted runner.
name: GPU nightly

on:
  schedule:
    - cron: "17 1 * * *"
  workflow_dispatch:
    inputs:
      seed:
        description: The seed of a run to repeat. Empty takes a fresh one.

permissions:
  contents: read

concurrency: gpu

jobs:
  shard:
    runs-on: [self-hosted, linux, gpu]
    timeout-minutes: 720
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2, 3, 4]
    env:
      # All shards need the same seed, and a run's id is new every night.
      SEED: ${{ inputs.seed || github.run_id }}
      SHARD: ${{ matrix.shard }}/${{ strategy.job-total }}
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: python -m pip install tox
      - uses: actions/cache/restore@v4
        with:
          path: baseline
          key: gpu-report-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: gpu-report-
      - run: |
          options=(--seed "$SEED" --shard "$SHARD")
          if [ -f baseline/report.json ]; then options+=(--baseline baseline); fi
          tox -e gpu -- "${options[@]}"
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: shard-${{ matrix.shard }}
          path: .opconform/gpu
          include-hidden-files: true
          overwrite: true

  report:
    needs: shard
    if: ${{ !cancelled() }}
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: python -m pip install .
      - uses: actions/download-artifact@v5
        with:
          pattern: shard-*
          path: shards
      - uses: actions/cache/restore@v4
        with:
          path: baseline
          key: gpu-report-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: gpu-report-
      - run: |
          options=(--report report)
          if [ -f baseline/report.json ]; then options+=(--baseline baseline); fi
          for shard in shards/*/; do
            if [ -f "$shard/nightly.tar.gz" ]; then tar -xf "$shard/nightly.tar.gz" -C "$shard"; fi
          done
          opconform merge shards/*/report "${options[@]}"
      - name: Say what changed, and keep the report as the next baseline
        if: ${{ !cancelled() && hashFiles('report/report.json') != '' }}
        run: |
          if [ -f baseline/report.json ]; then
            opconform diff baseline report --markdown "$GITHUB_STEP_SUMMARY" || [ $? = 1 ]
          fi
          rm -rf baseline && cp -r report baseline
      - uses: actions/cache/save@v4
        if: ${{ !cancelled() && hashFiles('report/report.json') != '' }}
        with:
          path: baseline
          key: gpu-report-${{ github.run_id }}-${{ github.run_attempt }}
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: report
          path: report
          overwrite: true
