"""The steps of a build, the sandboxes they run in, and the worker that takes builds from the queue."""
