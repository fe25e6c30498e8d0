"""What every layer needs: errors, storage, locks, settings, ragged arrays."""
