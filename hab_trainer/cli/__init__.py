"""The `hab` command: argument parsing and printing."""
