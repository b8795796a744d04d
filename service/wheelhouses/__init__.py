"""Wheelhouses: asking for them, describing them, and what they offer."""
