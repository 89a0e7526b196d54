_target_: deepergcn.data.OGBNodes
name: ogbn-proteins
root: ${oc.env:DEEPERGCN_DATA,data}
archive: null
parts: 10
eval_parts: 1
