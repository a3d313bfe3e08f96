"""A pretend AMD GPU for vLLM and Triton, and an interpreter for the code that they launch on it."""
