# @package _global_
# Kipf and Welling's (2017) two-layer GCN on Cora.
defaults:
  - override /data: cora
  - override /model: gcn
  - override /callbacks: none
  - override /data_defaults: null

depth: 2
width: 16
residual: plain
norm: none
dropout: 0.5
input_dropout: 0.5
node_encoder: none
output_layer: conv
data:
  normalize_features: true
optimizer:
  lr: 0.01
  weight_decay: 5.0e-4
  decay_first_layer_only: true
trainer:
  max_epochs: 200
