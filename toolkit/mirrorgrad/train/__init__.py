"""Training, and the record from which any of its steps can be rebuilt."""
