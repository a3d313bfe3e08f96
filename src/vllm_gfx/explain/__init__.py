"""Finds the first real error in a log, with its cause and cure."""
