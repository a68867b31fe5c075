"""Files, bytes and numpy arrays. Nothing here imports torch or prints."""
