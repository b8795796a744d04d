"""Releases, whose files are held until all of them can be published together."""
