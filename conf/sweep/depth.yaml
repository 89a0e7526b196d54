# @package _global_
# The paper's depth ablation.
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      depth: 3,7,14,28,56,112
      residual: plain,res,res+
      aggregator: sum,mean,max
      seed: 0,1,2
