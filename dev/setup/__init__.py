"""Sets up what runs without Nix. It starts from a bare Python, so it keeps to the standard library."""
