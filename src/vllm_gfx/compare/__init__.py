"""Judges results B against results A."""
