"""What comes back, and the verdict on it."""
