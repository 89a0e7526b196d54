"""One module for each value of `remedy`."""
