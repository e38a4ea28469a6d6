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
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version-file: .python-version
      - run: make install
      - name: Check the configs
        run: .venv/bin/exportpipe check configs --format github
      - uses: actions/cache@v6
        with:
          path: build/.cache
          key: exportpipe-${{ github.sha }}
          restore-keys: exportpipe-
      - run: make export-all
      - name: Summarise
        if: always()
        run: find build -mindepth 2 -maxdepth 2 -name report.md -exec cat {} + >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v7
        if: always()
        with:
          name: artifacts-and-reports
          path: build
      - run: .venv/bin/exportpipe prune --max-gb 2
