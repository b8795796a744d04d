"""Uploads of published files to PyPI or another index, with twine."""
