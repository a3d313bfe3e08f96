# Optional settings of the repository:
#   variable CACHIX_CACHE, secret CACHIX_AUTH_TOKEN   push what is built to that binary cache
#   variable BUILD_RUNNER    the label of the runner that builds vLLM; with none, GitHub's own
#   variable BUILD_TARGETS   a JSON list, such as ["gfx906"]; with none, every target
#   variable CARDS           a JSON list of targets that have a self-hosted runner with that label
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

jobs:
  check:
    runs-on: ubuntu-latest
    outputs:
      targets: ${{ steps.targets.outputs.list }}
    steps:
      - uses: actions/checkout@v4
      - uses: ./.github/actions/nix
        with:
          cache: ${{ vars.CACHIX_CACHE }}
          token: ${{ secrets.CACHIX_AUTH_TOKEN }}
      - run: nix flake check --print-build-logs --keep-going
      - id: targets
        run: echo "list=$(nix eval --json .#lib.gpuTargets)" >> "$GITHUB_OUTPUT"

  # A pull request's code runs on no machine of ours.
  build:
    needs: check
    if: github.event_name != 'pull_request'
    strategy:
      fail-fast: false
      matrix:
        target: ${{ fromJSON(vars.BUILD_TARGETS || needs.check.outputs.targets) }}
    runs-on: ${{ vars.BUILD_RUNNER || 'ubuntu-latest' }}
    steps:
      - uses: actions/checkout@v4
      - uses: ./.github/actions/nix
        with:
          cache: ${{ vars.CACHIX_CACHE }}
          token: ${{ secrets.CACHIX_AUTH_TOKEN }}
      - name: Stop if torch or AOTriton would be compiled
        run: nix run ".#preflight-$TARGET"
        env:
          TARGET: ${{ matrix.target }}
      - run: nix build --print-build-logs ".#vllm-$TARGET"
        env:
          TARGET: ${{ matrix.target }}

  card:
    needs: build
    if: github.event_name != 'pull_request' && vars.CARDS
    strategy:
      fail-fast: false
      matrix:
        target: ${{ fromJSON(vars.CARDS || '[]') }}
    runs-on: [self-hosted, "${{ matrix.target }}"]
    steps:
      - uses: actions/checkout@v4
      - run: nix run ".#check-$TARGET" -- --report report.md
        env:
          TARGET: ${{ matrix.target }}
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: card-${{ matrix.target }}
          path: report.md
