# @package _global_
# OGB's GCN baseline on ogbn-products, trained on the whole graph.
defaults:
  - override /data: ogbn-products
  - override /model: gcn
  - override /callbacks: none
  - override /data_defaults: null

depth: 3
width: 256
residual: plain
norm: none
dropout: 0.5
node_encoder: none
output_layer: conv
data:
  parts: 1
optimizer:
  lr: 0.01
trainer:
  max_epochs: 300
