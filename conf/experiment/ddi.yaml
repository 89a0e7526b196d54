# @package _global_
# OGB's GCN baseline on ogbl-ddi.
defaults:
  - override /data: ogbl-ddi
  - override /model: gcn
  - override /callbacks: none
  - override /data_defaults: null

depth: 2
width: 256
residual: plain
norm: none
dropout: 0.5
output_layer: conv
link_layers: 2
optimizer:
  lr: 5.0e-3
trainer:
  max_epochs: 200
  gradient_clip_val: 1.0
  check_val_every_n_epoch: 5
