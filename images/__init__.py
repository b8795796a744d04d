"""Builder and test images, assembled from locked conda-forge packages."""
