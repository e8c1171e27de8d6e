"""The database's tables, queries and connections, and the connection to Redis."""
