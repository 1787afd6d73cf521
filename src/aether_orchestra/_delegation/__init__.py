"""The parent's tools apart from any protocol: their definitions, arguments and results."""
