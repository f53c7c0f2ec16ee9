"""The only owner of boundaries, BOS, EOS and loss masks."""
