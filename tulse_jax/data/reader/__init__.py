"""The one reader: any supported layout in, clean points in a fixed order out."""
