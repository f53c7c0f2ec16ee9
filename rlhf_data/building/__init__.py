"""Sources, through the tokenizer, into an entry: shard by shard."""
