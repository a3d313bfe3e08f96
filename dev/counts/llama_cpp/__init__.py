"""Debian's build of llama.cpp in the interpreter: a peer to count against, and code that we did not write."""
