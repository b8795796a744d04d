"""Records what a build downloads, and replays it. docs/downloads.md describes the whole."""
