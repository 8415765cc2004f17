"""Precompiled headers: torch's headers are parsed once, and kept in the user's cache."""
