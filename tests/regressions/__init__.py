"""The halves of the card's regression tests that need no GPU: what vLLM launches, and that it compiles."""
