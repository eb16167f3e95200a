"""Choose a code and tiles from sizes alone."""
