# @package _global_
defaults: [smiles, _self_]

trainer:
  max_epochs: 30
