"""The dashboard, and the application that joins it to the API and the index."""
