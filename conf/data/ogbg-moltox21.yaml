_target_: deepergcn.data.OGBGraphs
name: ogbg-moltox21
root: ${oc.env:DEEPERGCN_DATA,data}
archive: null
batch_size: 32
