# @package _global_
# OGB's GCN baseline on ogbg-molhiv.
defaults:
  - override /data: ogbg-molhiv
  - override /model: gcn
  - override /callbacks: none
  - override /data_defaults: null

depth: 5
width: 300
residual: plain
norm: batch
dropout: 0.5
final_relu: false
optimizer:
  lr: 1.0e-3
trainer:
  max_epochs: 100
