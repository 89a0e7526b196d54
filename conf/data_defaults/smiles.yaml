# @package _global_
width: 128
dropout: 0.2
final_relu: false
optimizer:
  lr: 1.0e-3
trainer:
  max_epochs: 60
