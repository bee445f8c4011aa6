"""Bringing programs in from other frameworks."""
