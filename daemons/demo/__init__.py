"""A simulated tower on three daemons."""
