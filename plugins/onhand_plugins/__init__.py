"""The built-in plugins. Each has its own entry point, and no privilege over any other."""
