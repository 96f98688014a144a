"""Recall, fusion, reranking and indexing, free of protobuf, HTTP and SQL."""
