# @package _global_
# Softmax aggregation from the mean (small t) to the max (large t).
defaults:
  - override /aggregator: softmax_sg

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      aggregator.t: 0.001,0.01,0.1,1,10,100,1000,10000
      seed: 0,1,2
