"""The stack, the hooks that move it, and the trail that it leaves on an exception."""
