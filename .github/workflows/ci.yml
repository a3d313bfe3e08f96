# Optional settings of the repository:
#   variable CACHIX_CACHE, secret CACHIX_AUTH_TOKEN   push what is built to that binary cache
#   variable BUILD_RUNNER    the label of the runner that builds vLLM; with none, GitHub's own
#   variable BUILD_TARGETS   a JSON list, such as ["gfx906"]; with none, every target
#   variable CARDS           a JSON list of targets that have a self-hosted runner with that label
#
# A pull request can edit this file, so the conditions below do not keep its code off a self-hosted runner.
# dev/README.md says what does.
name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

# A push to main waits for the builds that are running, which take hours.
concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  evaluate:
    runs-on: ubuntu-latest
    outputs:
      checks: ${{ steps.lists.outputs.checks }}
      targets: ${{ steps.lists.outputs.targets }}
    steps:
      - uses: actions/checkout@v6
      - uses: ./.github/actions/nix
      - run: nix flake check --no-build
      - id: lists
        run: |
          echo "checks=$(nix eval --json .#checks.x86_64-linux --apply builtins.attrNames)" >> "$GITHUB_OUTPUT"
          echo "targets=$(nix eval --json .#lib.gpuTargets)" >> "$GITHUB_OUTPUT"

  # Each check has a runner's memory, disk and six hours to itself.
  check:
    needs: evaluate
    strategy:
      fail-fast: false
      matrix:
        check: ${{ fromJSON(needs.evaluate.outputs.checks) }}
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v6
      - uses: ./.github/actions/nix
        with:
          cache: ${{ vars.CACHIX_CACHE }}
          token: ${{ secrets.CACHIX_AUTH_TOKEN }}
      - run: nix build --print-build-logs ".#checks.x86_64-linux.$CHECK"
        env:
          CHECK: ${{ matrix.check }}

  build:
    needs: evaluate
    if: github.event_name != 'pull_request'
    strategy:
      fail-fast: false
      matrix:
        target: ${{ fromJSON(vars.BUILD_TARGETS || needs.evaluate.outputs.targets) }}
    runs-on: ${{ vars.BUILD_RUNNER || 'ubuntu-latest' }}
    timeout-minutes: 2880 # GitHub's own runners stop at 360 whatever this says.
    steps:
      - uses: actions/checkout@v6
      - uses: ./.github/actions/nix
        with:
          cache: ${{ vars.CACHIX_CACHE }}
          token: ${{ secrets.CACHIX_AUTH_TOKEN }}
      - name: Stop if torch or another large package would be compiled
        run: nix run ".#preflight-$TARGET"
        env:
          TARGET: ${{ matrix.target }}
      - run: nix build --print-build-logs ".#vllm-$TARGET"
        env:
          TARGET: ${{ matrix.target }}

  # It waits for the builds so as to find them in the cache, and runs even if another target's has failed.
  card:
    needs: build
    if: ${{ !cancelled() && github.event_name != 'pull_request' && vars.CARDS }}
    strategy:
      fail-fast: false
      matrix:
        target: ${{ fromJSON(vars.CARDS || '[]') }}
    runs-on: [self-hosted, "${{ matrix.target }}"]
    timeout-minutes: 2880
    steps:
      - uses: actions/checkout@v6
      - run: nix run ".#check-$TARGET" -- --report report.md
        env:
          TARGET: ${{ matrix.target }}
      - uses: actions/upload-artifact@v6
        if: always()
        with:
          name: card-${{ matrix.target }}
          path: report.md
