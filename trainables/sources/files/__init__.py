"""What the sources that are lists of image files share."""
