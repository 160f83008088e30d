"""Frozen records of a failure, and how they are read off the stack."""
