"""Stage 5: finds the missing rows, divides them among workers, and plans their memory."""
