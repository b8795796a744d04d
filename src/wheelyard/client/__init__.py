"""A client of the REST API. It imports nothing of the service, and nothing that only Linux has."""
