"""The options and results of every operation, shared by the client and the service."""
