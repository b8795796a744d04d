"""From an address to an exact source, and from that to a fresh tree."""
