"""Thin adapters to hosts, each behind an extra. Import the one that you use."""
