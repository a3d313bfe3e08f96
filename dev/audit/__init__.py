"""The audits of each target's compiled kernels, with their budgets."""
