"""Short-lived credentials from the clouds' own libraries, each of which is an extra."""
