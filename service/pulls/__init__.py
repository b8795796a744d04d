"""Pull requests: following their events, approving those from forks, and emptying their indexes."""
