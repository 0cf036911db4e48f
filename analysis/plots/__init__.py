"""Each function draws one figure from a study's findings, or returns None if there is nothing to show."""
