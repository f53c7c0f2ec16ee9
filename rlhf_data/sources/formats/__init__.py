"""Files as chunks of records."""
