"""Text handling that stores, models and the pipeline share."""
