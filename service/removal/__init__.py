"""Removing a project: what would go, ending its life at once, and deleting what it leaves."""
