"""A collection as MCP tools. It is a client of the service."""
