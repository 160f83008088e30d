"""Plumbing: reading files and running child processes. Nothing here decides what a report says."""
