"""The audit log: who did what, and whether it was refused."""
