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
      # .ci/run installs these itself only as root.
      - name: Install the cross compiler and QEMU
        if: matrix.machine == 'x86-64'
        run: |
          sudo apt-get update -qq
          sudo apt-get install -y -qq --no-install-recommends qemu-user gcc-aarch64-linux-gnu libc6-dev-arm64-cross
      - run: .ci/run
