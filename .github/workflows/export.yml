name: export

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

jobs:
  export:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: make install
      - name: Check the configs
        run: .venv/bin/exportpipe check configs --format github
      - uses: actions/cache@v4
        with:
          path: build/.cache
          key: exportpipe-${{ github.sha }}
          restore-keys: exportpipe-
      - run: make export-all
      - name: Summarise
        if: always()
        run: find build -mindepth 2 -maxdepth 2 -name report.md -exec cat {} + >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: artifacts-and-reports
          path: build
      - run: .venv/bin/exportpipe prune --max-gb 2
