"""The kernel. Its public names are imported from `onhand`."""
