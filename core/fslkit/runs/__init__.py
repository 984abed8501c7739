"""Run folders, and carrying a recipe out into one."""
