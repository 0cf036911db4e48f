from .scores import PARTS_FILE, final_run, least_rows, trial_evidence

__all__ = ["PARTS_FILE", "final_run", "least_rows", "trial_evidence"]
