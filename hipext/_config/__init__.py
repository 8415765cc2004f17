"""TOML, settings and environment, read into frozen dataclasses."""
