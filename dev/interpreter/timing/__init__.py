"""The time model. What it gives are estimates, and ../README.md says how it makes them."""
