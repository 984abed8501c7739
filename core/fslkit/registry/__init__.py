"""Plugin hooks, plugin loading, component lookup, recipe names, and components from scripts."""
