"""Scripts that run inside a sandbox. They may import only each other and what the image has."""
