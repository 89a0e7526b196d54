_target_: deepergcn.data.OGBGraphs
name: ogbg-molchembl
root: ${oc.env:DEEPERGCN_DATA,data}
archive: null
batch_size: 32
