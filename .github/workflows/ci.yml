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
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

# The suite takes its tools from Debian, so it runs in Debian 12, with that release's Python 3.11.
jobs:
  quick:
    name: Lint and quick tests
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - run: .ci/run-in-debian quick

  slow:
    name: All other tests
    needs: quick
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    steps:
      - name: Make room, since the runner promises 14 GB and the suite needs 25
        run: |
          sudo rm -rf /usr/local/lib/android /usr/share/dotnet /usr/share/swift /usr/local/.ghcup
          sudo rm -rf /opt/hostedtoolcache
          docker image prune --all --force
          free_gb=$(df --output=avail --block-size=1G / | tail -n 1)
          ((free_gb >= 30)) || { echo "::error::only $free_gb GB are free"; exit 1; }
      - name: Allow user namespaces, which Nix's sandbox and the full-disk test use
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - uses: actions/checkout@v7
        with:
          # One test has the released Kiln build a kernel.
          fetch-depth: 0
          persist-credentials: false
      - run: .ci/run-in-debian slow
