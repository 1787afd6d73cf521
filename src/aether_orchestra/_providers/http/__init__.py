"""Connections to model endpoints."""
