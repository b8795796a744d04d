"""Reads the requirements of a wheelhouse."""
