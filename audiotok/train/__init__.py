"""Training a codec on a folder of audio, with the same layers that inference runs."""
