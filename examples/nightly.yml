# A nightly run that fails only for what got worse since the last one.
# Copy it to .github/workflows/, and change the lines that install and name your operators.
name: Nightly conformance

on:
  schedule:
    - cron: "17 1 * * *"
  workflow_dispatch:

permissions:
  contents: read

concurrency: nightly-conformance

jobs:
  conformance:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: python -m pip install .
      - uses: actions/cache/restore@v4
        with:
          path: baseline
          key: opconform-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: opconform-
      - name: Run, against the last report if there is one
        run: |
          options=(--plugin my_ops --require torch --profile nightly -n auto --report report)
          if [ -f baseline/report.json ]; then options+=(--baseline baseline/report.json); fi
          opconform run "${options[@]}"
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
          key: opconform-${{ github.run_id }}-${{ github.run_attempt }}
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: report
          path: report
