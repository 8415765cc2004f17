"""What a finished binary holds, and what it needs in order to load."""
