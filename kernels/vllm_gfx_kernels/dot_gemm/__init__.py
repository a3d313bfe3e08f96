"""16-bit linear layers for a few tokens. README.md describes the kernel."""
