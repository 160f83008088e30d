"""Explaining code that was not written for us: a script, a test or a notebook cell."""
