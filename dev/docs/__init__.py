"""The generated tables of the docs, and the evidence that they show."""
