"""From TOML files and overrides to a validated recipe."""
