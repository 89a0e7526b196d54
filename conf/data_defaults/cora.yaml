# @package _global_
depth: 3
width: 64
dropout: 0.5
optimizer:
  weight_decay: 5.0e-4
