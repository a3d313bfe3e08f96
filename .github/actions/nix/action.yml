name: Nix
description: Install Nix, and use a binary cache if one is named. With a token, push to it too.
inputs:
  cache:
    description: The name of a Cachix cache
    required: false
  token:
    description: Its token
    required: false
runs:
  using: composite
  steps:
    - name: Make room for ROCm
      if: runner.environment == 'github-hosted'
      shell: bash
      run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet /usr/local/.ghcup /opt/hostedtoolcache
    - uses: cachix/install-nix-action@v31
      with:
        extra_nix_config: max-jobs = 2 # One build may take 3 GiB for each core.
    - uses: cachix/cachix-action@v17
      if: inputs.cache
      with:
        name: ${{ inputs.cache }}
        authToken: ${{ inputs.token }}
