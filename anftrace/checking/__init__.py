"""What an engine must offer, and all that anftrace does with one."""
