_target_: deepergcn.data.OGBNodes
name: ogbn-arxiv
root: ${oc.env:DEEPERGCN_DATA,data}
archive: null
parts: 1
eval_parts: 1
