# @package _global_
width: 64
norm: layer
dropout: 0.1
trainer:
  max_epochs: 200
  check_val_every_n_epoch: 5
