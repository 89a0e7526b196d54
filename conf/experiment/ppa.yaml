# @package _global_
# DeeperGCN (Li et al., 2020) on ogbg-ppa.
defaults:
  - override /data: ogbg-ppa
  - override /model: deepergcn
  - override /aggregator: softmax_sg
  - override /callbacks: none
  - override /data_defaults: null

depth: 28
width: 128
residual: res+
norm: layer
mlp_layers: 2
dropout: 0.5
final_relu: false
edge_encoder: shared
aggregator:
  t: 0.01
optimizer:
  lr: 0.01
trainer:
  max_epochs: 200
  check_val_every_n_epoch: 5
