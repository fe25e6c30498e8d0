"""Results as people read them: printed summaries, tables, pictures and the report."""
