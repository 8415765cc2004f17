"""Parse, compare and describe GPU targets. Pure data."""
