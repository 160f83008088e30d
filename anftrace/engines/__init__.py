"""One engine per model format, each on the public hooks alone."""
