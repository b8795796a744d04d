"""Finds the first real error in a log, its cause, and a fix."""
