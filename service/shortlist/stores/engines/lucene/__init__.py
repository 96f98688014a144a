"""OpenSearch and Elasticsearch, which differ only in their clients and in the syntax of kNN."""
