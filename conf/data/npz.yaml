_target_: deepergcn.data.NpzGraphs
root: ${oc.env:DEEPERGCN_DATA,data}
path: null
task: auto  # binary, multiclass, regression
level: auto  # graph, node
self_loops: true
scale: true
split_seed: 0
group_column: null  # related rows; null finds names such as groups and subject_id, [] none
missing_values: null  # labels that mean missing, such as [-1,ND]; null infers them
batch_size: 32
