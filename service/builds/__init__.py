"""The life of a build in the database."""
