"""A reader for each format of document. All give the same blocks."""
