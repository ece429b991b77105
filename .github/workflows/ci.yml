name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

env:
  GO_VERSION: "1.26"
  # Shared runners stall now and then.
  GYRE_TEST_TIME_SCALE: "3"

jobs:
  linux:
    name: Linux
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0 # the checks of the API and of installing use git
          persist-credentials: false
      - uses: actions/setup-go@v6
        with:
          go-version: ${{ env.GO_VERSION }}
          cache-dependency-path: "**/go.sum"
      - uses: mamba-org/setup-micromamba@v2
      - run: .ci/run # starts with the README's test command

  desktop:
    name: ${{ matrix.name }}
    strategy:
      fail-fast: false
      matrix:
        include:
          - { name: macOS, runner: macos-latest }
          - { name: Windows, runner: windows-latest }
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 30
    steps:
      - name: Keep line endings, which the tests of the docs compare
        run: git config --global core.autocrlf false
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-go@v6
        with:
          go-version: ${{ env.GO_VERSION }}
          cache-dependency-path: "**/go.sum"
      - run: go test -short ./core ./conformance ./codec/...
      - run: go test work
      - run: go test -race ./conformance ./transport/...

  freebsd:
    name: FreeBSD
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: vmactions/freebsd-vm@v1
        with:
          usesh: true
          copyback: false
          envs: GYRE_TEST_TIME_SCALE
          # The go command fetches a newer toolchain if go.mod needs one.
          prepare: pkg install -y go
          run: |
            set -e
            export GOTOOLCHAIN=auto
            go test -short ./core ./conformance ./codec/...
            go test work
