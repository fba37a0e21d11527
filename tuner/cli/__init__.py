"""The `tuner` command: one module for each subcommand."""
