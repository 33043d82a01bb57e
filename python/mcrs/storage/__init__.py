"""Files: the archive, and what each class keeps in it."""
