"""The backend operations that only attention uses."""
