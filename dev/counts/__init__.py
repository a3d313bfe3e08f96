"""What scripts/counts prints. Each tuned path is a module with a TITLE, a NOTE and a function `rows`."""
