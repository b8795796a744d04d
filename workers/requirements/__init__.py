"""Python requirements: found on an index, resolved for the target, and pinned by hash."""
