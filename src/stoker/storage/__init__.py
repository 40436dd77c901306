"""Where bytes are kept: memory that processes share, and a store of records in it."""
