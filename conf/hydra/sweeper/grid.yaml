_target_: hydra_plugins.deepergcn.GridSweeper
params: null  # the axes of a sweep preset
max_batch_size: null  # the most jobs to give another launcher at once
