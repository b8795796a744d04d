"""The tables, the connection to them, and their migration."""
