"""Makes a wheelhouse: resolves its requirements, builds what has no wheel, and tests the set."""
