"""Protection mechanisms, and the audit that measures what they leave."""
