_target_: deepergcn.data.EdgeTables
root: ${oc.env:DEEPERGCN_DATA,data}
path: null  # a directory with nodes.csv and edges.csv
target: null  # a column or a list
id_column: null
features: null  # null takes the numeric columns, except ids and copies of the label
edge_features: null
directed: false
task: auto  # binary, multiclass, regression
scale: true
split_seed: 0
group_column: null  # related rows; null finds names such as groups and subject_id, [] none
missing_values: null  # labels that mean missing, such as [-1,ND]; null infers them
parts: 1
eval_parts: 1
