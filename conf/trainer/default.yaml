max_epochs: 200
accelerator: auto
devices: 1
precision: 32-true
deterministic: false
gradient_clip_val: null
check_val_every_n_epoch: 1
accumulate_grad_batches: 1
chunk_edges: null  # evaluate a whole graph in chunks of this many edges; null does so only when memory runs out
cuda_graphs: true  # replay small training steps on a GPU
enable_progress_bar: true
