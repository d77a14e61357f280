"""Text on its way out: from tokens, and into terminals, documents and spreadsheets."""
