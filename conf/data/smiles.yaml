_target_: deepergcn.data.SmilesTable
root: ${oc.env:DEEPERGCN_DATA,data}
path: null
target: null  # a column or a list
smiles_column: smiles
task: auto  # binary, multiclass, regression
split: auto  # scaffold, random, column
split_seed: 0
group_column: null  # related rows; null finds names such as groups and subject_id, [] none
missing_values: null  # labels that mean missing, such as [-1,ND]; null infers them
batch_size: 32
