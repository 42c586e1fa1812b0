"""The `ringlane` commands other than `serve`."""
