_target_: deepergcn.data.Heterophilous
name: tolokers
root: ${oc.env:DEEPERGCN_DATA,data}
split: 0  # 0 to 9
parts: 1
eval_parts: 1
