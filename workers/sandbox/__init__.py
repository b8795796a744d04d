"""Where project code runs: Docker, or bubblewrap on the same files."""
