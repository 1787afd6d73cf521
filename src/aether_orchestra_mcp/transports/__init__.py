"""How messages reach the server: on stdio, or over HTTP."""
