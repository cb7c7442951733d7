"""Accuracy and token counts on problems with known answers."""
