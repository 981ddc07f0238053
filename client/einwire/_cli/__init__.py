"""The `einwire` command."""
