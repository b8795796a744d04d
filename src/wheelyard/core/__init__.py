"""What every layer shares: errors, targets, addresses, files and downloads."""
