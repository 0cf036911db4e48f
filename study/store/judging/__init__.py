"""What verdicts rest on beside the scores: each run's evidence, and a study's earlier plans."""
