"""What every layer speaks: checked arguments, labels, spaces, tables and their origins."""
