"""What the parts time, and how they take turns."""
