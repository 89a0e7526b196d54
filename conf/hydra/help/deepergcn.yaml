app_name: deepergcn train
template: |
  Train one run, or with -m a sweep over every combination of comma-separated values.

    deepergcn train data=ogbg-molhiv depth=7 aggregator=softmax_learned msg_norm=learned
    deepergcn train -m data=minesweeper depth=3,14,56 residual=plain,res+ seed=0,1,2 out=runs/depth
    deepergcn train -m sweep=depth experiment=proteins dry_run=true

  The same command again skips finished runs, retries failed ones and resumes partial ones.

  == Main settings ==
  depth, width: any positive integer
  residual: ${choices:residual}
  msg_norm: none, fixed, learned
  norm: ${choices:norm}
  aggregator.t, aggregator.p, dropout, optimizer.lr, trainer.max_epochs: numbers
  seed: an integer
  out: the output directory
  dry_run: true lists each run's state and size, and trains nothing
  hydra/launcher: pool (this machine), slurm, ray_cluster; with -m

  == Groups ==
  $APP_CONFIG_GROUPS
  == Flags ==
  -m, --multirun    sweep
  --cfg job         show every setting and its value, such as: deepergcn train data=cora --cfg job
  --config-dir DIR  add a directory of your own recipes, layers or aggregators
  --hydra-help      Hydra's other flags
