"""The shape rules that every array library agrees on, by family."""
