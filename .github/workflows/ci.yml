name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    name: ${{ matrix.machine }}, Python ${{ matrix.python }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        include:
          - { machine: x86-64, runner: ubuntu-24.04, python: "3.11" }
          - { machine: x86-64, runner: ubuntu-24.04, python: "3.13" }
          - { machine: AArch64, runner: ubuntu-24.04-arm, python: "3.12" }
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
          cache: pip
      - name: Install the programs that tests need
        run: |
          sudo apt-get update -qq
          .ci/packages | xargs -r sudo apt-get install -y -qq --no-install-recommends
      # Ubuntu 24.04 forbids them to users by default, and the tests of clusters and cloud storage would skip.
      - name: Allow network namespaces
        run: sudo sysctl -e -w kernel.apparmor_restrict_unprivileged_userns=0
      - run: .ci/run
