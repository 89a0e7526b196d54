# Needs `pip install tensorboard`. metrics.csv is written as well.
_target_: pytorch_lightning.loggers.TensorBoardLogger
name: tensorboard
default_hp_metric: false
