_target_: deepergcn.data.OGBGraphs
name: ogbg-molesol
root: ${oc.env:DEEPERGCN_DATA,data}
archive: null
batch_size: 32
