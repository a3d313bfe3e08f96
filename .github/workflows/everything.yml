# Once a week, runs what is too slow for CI: the whole table of models, and the slow tests for every target.
name: Everything

on:
  schedule:
    - cron: "43 2 * * 0"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  targets:
    runs-on: ubuntu-latest
    outputs:
      all: ${{ steps.list.outputs.all }}
      distinct: ${{ steps.list.outputs.distinct }}
    steps:
      - uses: actions/checkout@v6
      - uses: ./.github/actions/nix
      - id: list
        run: |
          all=$(nix eval --json .#lib.gpuTargets)
          distinct=$(nix develop .#contributing -c scripts/models --list)
          printf 'all=%s\ndistinct=%s\n' "$all" "$distinct" >> "$GITHUB_OUTPUT"

  models:
    needs: targets
    strategy:
      fail-fast: false
      matrix:
        target: ${{ fromJSON(needs.targets.outputs.distinct) }}
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v6
      - uses: ./.github/actions/nix
      - run: nix develop .#contributing -c scripts/models "$TARGET" --report "$GITHUB_STEP_SUMMARY"
        env:
          TARGET: ${{ matrix.target }}

  tests:
    needs: targets
    strategy:
      fail-fast: false
      matrix:
        target: ${{ fromJSON(needs.targets.outputs.all) }}
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v6
      - uses: ./.github/actions/nix
      # gfx906's job runs every test, and the others run those that take a target.
      - run: scripts/test --require-tools --slow --targets "$TARGET" -k "$ONLY" --junitxml results.xml
        env:
          TARGET: ${{ matrix.target }}
          ONLY: ${{ matrix.target != 'gfx906' && matrix.target || '' }}
      - uses: actions/upload-artifact@v6
        if: always()
        with:
          name: tests-${{ matrix.target }}
          path: results.xml
