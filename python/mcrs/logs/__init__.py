"""Episodes that are already there: their columns, readers, parts and horizons."""
