"""What is wrong with an entry's rows, found from its ids with numpy alone."""
