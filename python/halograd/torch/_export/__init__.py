"""From a module, or its training step, to a C library."""
