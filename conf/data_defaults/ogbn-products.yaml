# @package _global_
defaults: [ogbn-arxiv, _self_]

trainer:
  max_epochs: 100
  check_val_every_n_epoch: 10
