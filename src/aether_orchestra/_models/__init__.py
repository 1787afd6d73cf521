"""Every wrapper around a child's `Model`. `stack` puts them in order."""
