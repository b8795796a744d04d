"""A fork's commit is a stranger's code. `grants.py` decides all that its build gets in place of the project's own."""
