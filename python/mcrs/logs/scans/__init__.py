"""Logs that stay where they are stored, and are read a part at a time."""
