_target_: torch.optim.Adam
lr: 0.01
weight_decay: 0.0
decay_first_layer_only: false
