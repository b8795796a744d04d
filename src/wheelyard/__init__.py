"""Wheelyard builds tested, reproducible manylinux wheels and serves them to pip."""

__version__ = "0.2.0"
