"""On PYTHONPATH in a build for an emulated Linux."""
