from study.store.facts import *  # noqa: F403
