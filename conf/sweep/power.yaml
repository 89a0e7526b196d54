# @package _global_
# The power mean, from the harmonic mean towards the max.
defaults:
  - override /aggregator: power

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      aggregator.p: -1,1,2,3,4,5,10
      seed: 0,1,2
