"""Data sets that are lists of image files: a folder, a CSV, WebVision and Clothing1M."""
