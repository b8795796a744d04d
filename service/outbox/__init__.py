"""Calls to outside services, which are stored, retried and shown on their build."""
