defaults: [default, _self_]

devices: 2
sync_batchnorm: false
