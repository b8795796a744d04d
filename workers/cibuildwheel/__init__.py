"""Reads `[tool.cibuildwheel]` as a recipe, so that a project moves over without a change."""
