_target_: deepergcn.data.PygDataset
root: ${oc.env:DEEPERGCN_DATA,data}
dataset:
  _target_: null  # add its arguments with +data.dataset.NAME=VALUE
task: auto  # binary, multiclass, regression
split: 0
scale: null  # null standardises only features far from unit scale
group_column: null  # related rows; null finds names such as groups and subject_id, [] none
missing_values: null  # labels that mean missing, such as [-1,ND]; null infers them
batch_size: 32
parts: 1
eval_parts: 1
