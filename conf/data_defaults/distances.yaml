# @package _global_
# An epoch is one step, too few for BatchNorm's running statistics to follow the weights. Chosen on validation.
norm: layer
optimizer:
  lr: 0.01
trainer:
  max_epochs: 60
