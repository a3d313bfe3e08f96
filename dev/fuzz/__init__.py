"""Fuzzes the parsers that we wrote. scripts/fuzz runs it; it is too slow for CI."""
