"""Measures the cases of a suite, each on a server of its own."""
