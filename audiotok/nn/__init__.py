"""Streaming layers that every family is built from. Every tensor is [batch, time, channels]."""
