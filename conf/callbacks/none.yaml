# No early stopping. The best checkpoint is still chosen on validation.
defaults: [default, _self_]

patience: null
