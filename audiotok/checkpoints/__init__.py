"""Checkpoint files: reading their containers, and building the right family from them."""
