"""Finding published wheels."""
