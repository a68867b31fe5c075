"""How close decoded audio is to its source."""
