"""What scripts/counts prints. Each section is a module with a function `text`, and an entry in __main__.py."""
