"""Walking a whole model: node by node, into control flow and functions, past each fault."""
