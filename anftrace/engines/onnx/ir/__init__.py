"""What the engine works on: types, graphs, and the record of a walk through them."""
