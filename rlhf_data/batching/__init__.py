"""From the store to TensorDicts. Gathering, packing and order need numpy alone, so nothing is imported here."""
