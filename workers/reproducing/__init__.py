"""Builds a lock again, and explains how two wheels differ."""
