"""Files to points to trajectories to Parquet shards."""
