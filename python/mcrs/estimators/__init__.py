"""Estimators, interval methods, and the passes over a log that they need."""
