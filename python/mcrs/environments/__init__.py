"""What can be played: models and simulators."""
