# @package _global_
# Learned t and p, with and without MsgNorm.
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      aggregator: softmax_learned,power_learned
      msg_norm: none,fixed,learned
      seed: 0,1,2
