"""One row, under whatever columns, as a prompt and its responses."""
