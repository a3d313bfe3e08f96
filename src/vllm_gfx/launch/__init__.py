"""From the host, the build and what the user typed, to the command and environment that start vLLM."""
