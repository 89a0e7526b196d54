# @package _global_
# Two layers are too few for this generated task, a deep plain stack collapses, and res+ holds.
defaults:
  - override /data: distances

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      depth: 2,7,14,28
      residual: plain,res,res+
      seed: 0,1,2
