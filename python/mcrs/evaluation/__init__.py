"""The public calls that estimate: each reads its keywords, runs the passes, and gives a result."""
