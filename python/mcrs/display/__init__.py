"""Arrays and labels in, text or pictures out."""
