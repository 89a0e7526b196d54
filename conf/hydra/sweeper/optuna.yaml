# Hydra's Optuna sweeper on the validation score. Needs the `optuna` extra.
defaults:
  - sampler: tpe
  - _self_

_target_: hydra_plugins.deepergcn.OptunaSweeper
direction: null  # null follows the metric
params: null
n_trials: 20
n_jobs: 2
max_failure_rate: 1.0  # the share of a batch's trials that may fail before the search stops
storage: null
study_name: null
custom_search_space: null
