"""The checks on the card: a pytest suite for the installed vLLM, and the program that reports on it."""
