# @package _global_
depth: 2
width: 64
dropout: 0.2
optimizer:
  lr: 5.0e-3
trainer:
  max_epochs: 50
  gradient_clip_val: 1.0
