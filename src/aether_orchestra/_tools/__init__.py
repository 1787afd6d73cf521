"""Tools for children: built-in servers and external ones."""
