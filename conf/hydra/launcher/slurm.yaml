# SLURM arrays with one task for each run. A task that runs out of time is queued again and resumes.
defaults: [submitit_slurm, _self_]

gpus_per_node: ${gpu_count:${trainer.accelerator},${trainer.devices}}
cpus_per_task: 4
mem_gb: 32
timeout_min: 720
max_num_timeout: 20
