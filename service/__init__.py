"""Settings, stored state, the REST API and the package index."""
