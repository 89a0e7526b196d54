# @package _global_
# A GCN tuned for ogbn-arxiv: wider, deeper and residual.
defaults:
  - override /data: ogbn-arxiv
  - override /model: gcn
  - override /callbacks: none
  - override /data_defaults: null

depth: 5
width: 512
residual: res
norm: batch
dropout: 0.5
optimizer:
  lr: 5.0e-4
  weight_decay: 5.0e-4
trainer:
  max_epochs: 2000
