"""What the steps do in sandboxes."""
