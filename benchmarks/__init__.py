"""Measurements of Wheelyard beside its peers. None of them is a test."""
