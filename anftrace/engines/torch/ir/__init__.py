"""What a run leaves behind: nodes, calls, and integers that remember their sizes."""
