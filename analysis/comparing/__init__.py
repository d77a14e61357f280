"""Sets cells against each other: tests, the frontier, and families at equal tuning budgets."""
