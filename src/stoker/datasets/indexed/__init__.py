"""Text and records by index: read in place, packed and mixed."""
