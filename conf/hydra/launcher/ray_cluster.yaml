# A running Ray cluster whose nodes share `out` and the data. A run whose worker dies resumes on another.
defaults: [ray, _self_]

ray:
  init:
    address: ${oc.env:RAY_ADDRESS,auto}
    object_store_memory: null  # Hydra would set a size, which Ray refuses for a running cluster
    log_to_driver: false
  remote:
    num_cpus: 1
    num_gpus: ${gpu_count:${trainer.accelerator},${trainer.devices}}
    max_retries: 10
