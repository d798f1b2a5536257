"""What outlives the process. Everything is in one database, so a transaction is the whole story."""
