from .facts import Origin, Tuning
from .manifest import PastTrial, best_trial, epochs_in_words, score_in_words, trial_in_words

__all__ = [
    "Origin",
    "PastTrial",
    "Tuning",
    "best_trial",
    "epochs_in_words",
    "score_in_words",
    "trial_in_words",
]
