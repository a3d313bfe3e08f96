"""What runs inside vLLM: its hooks load these modules, and our patches call them."""
