"""Which sizes a model accepts: finding that out, and saying it."""
