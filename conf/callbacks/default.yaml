patience: 100  # stop after this many evaluations without a better validation score
diagnostics: true
checkpoint_seconds: 30.0  # the least time between checkpoints, and so the most work that a kill can cost
