"""A gated delta net's decode in one launch. README.md describes it."""
