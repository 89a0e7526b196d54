# metrics.csv is written as well.
name: wandb
project: deepergcn
entity: null
mode: ${oc.env:WANDB_MODE,online}
tags: []
