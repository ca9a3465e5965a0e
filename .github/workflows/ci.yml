name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  ci:
    runs-on: ubuntu-latest
    # The compilers and QEMU that the documented figures come from.
    container: debian:12
    timeout-minutes: 30
    steps:
      # Without git, the checkout action unpacks an archive, and there is no repository to install from.
      - name: Install git
        run: |
          apt-get update -qq
          apt-get install -qq --no-install-recommends git ca-certificates
          git config --global --add safe.directory '*'
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - run: bash .ci/run
