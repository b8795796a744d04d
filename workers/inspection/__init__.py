"""Judges what a build made, from facts that were read in its sandbox."""
