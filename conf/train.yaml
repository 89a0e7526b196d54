# Later entries override earlier ones, and the command line overrides all.
defaults:
  - _self_
  - data: synthetic
  - model: deepergcn
  - aggregator: softmax
  - remedy: null
  - optimizer: adam
  - scheduler: none
  - trainer: default
  - callbacks: default
  - logger: csv
  - optional data_defaults: ${data}
  - experiment: null
  - sweep: null
  - override hydra/launcher: pool
  - override hydra/sweeper: grid
  - override hydra/help: deepergcn
  - override hydra/hydra_logging: none
  - override hydra/job_logging: none

depth: 7
width: 32
residual: res+
msg_norm: none
norm: batch
mlp_layers: 1
dropout: 0.0
input_dropout: 0.0

node_encoder: auto
edge_encoder: linear
output_layer: linear
final_relu: true
pooling: mean
virtual_node: false
link_layers: 3
groups: 2
checkpointing: false

seed: 0
out: runs
dry_run: false

# Each run creates its own directory, so Hydra creates none.
hydra:
  output_subdir: null
  job:
    name: deepergcn
  run:
    dir: .
  sweep:
    dir: ${out}
    subdir: .
