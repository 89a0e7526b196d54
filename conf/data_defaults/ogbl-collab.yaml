# @package _global_
depth: 3
width: 128
optimizer:
  lr: 1.0e-3
trainer:
  max_epochs: 100
  gradient_clip_val: 1.0
