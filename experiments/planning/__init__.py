"""Stage 5: divides the missing rows into batches that fit the device, and among workers."""
