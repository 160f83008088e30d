"""A report as one HTML file to explore."""
