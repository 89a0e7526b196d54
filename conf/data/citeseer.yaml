_target_: deepergcn.data.Planetoid
name: citeseer
root: ${oc.env:DEEPERGCN_DATA,data}
normalize_features: false
parts: 1
eval_parts: 1
