"""What a strategy is: rules and search methods with checked parameters, chains of them, and grids."""
