"""What is worked out from a log or a model for estimators to use: ratios, support, and fitted models."""
