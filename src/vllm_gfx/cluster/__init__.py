"""One model on several machines, and the all-reduce probe."""
