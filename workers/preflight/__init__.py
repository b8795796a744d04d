"""Finds, before anything compiles, what reading the files shows to be wrong."""
