"""One file for each version of the format. A released file never changes."""
