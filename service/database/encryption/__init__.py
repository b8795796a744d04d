"""Encrypts the secrets in the database, with a key that is kept outside it."""
