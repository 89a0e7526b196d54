# @package _global_
# OGB's GCN baseline on ogbn-arxiv.
defaults:
  - override /data: ogbn-arxiv
  - override /model: gcn
  - override /callbacks: none
  - override /data_defaults: null

depth: 3
width: 256
residual: plain
norm: batch
dropout: 0.5
node_encoder: none
output_layer: conv
optimizer:
  lr: 0.01
trainer:
  max_epochs: 500
