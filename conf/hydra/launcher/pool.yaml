_target_: hydra_plugins.deepergcn.PoolLauncher
workers: null  # the most jobs at once; null fills the GPUs, or else the cores
threads: null  # for each process; null shares the cores out
jobs_per_gpu: 1
