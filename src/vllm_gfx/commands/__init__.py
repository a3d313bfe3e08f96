"""One module a subcommand, each with a Click command named `command`."""
