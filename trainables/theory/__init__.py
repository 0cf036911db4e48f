"""The quantities in Xue et al.'s theory, measured on an encoder. They use true labels, and choose nothing."""
