"""A report as text, as a listing or as a picture."""
