"""The routes of the dashboard, a module for each subject."""
