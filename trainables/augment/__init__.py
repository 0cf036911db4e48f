"""Whole-batch augmentation with per-image randomness, on float images in [0, 1] of shape (B, C, H, W)."""
