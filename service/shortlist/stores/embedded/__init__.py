"""The built-in store: SQLite holds the data, tantivy and faiss search it."""
