"""What a search method works on: the models with their pages, and the rows on the device and on the host."""
