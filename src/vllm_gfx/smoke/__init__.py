"""Checks that a server gives right answers."""
