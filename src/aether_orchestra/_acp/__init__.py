"""A client of the Agent Client Protocol, version 1, with which an installed agent is a child."""
