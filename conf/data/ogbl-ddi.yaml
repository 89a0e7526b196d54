_target_: deepergcn.data.OGBLinks
name: ogbl-ddi
root: ${oc.env:DEEPERGCN_DATA,data}
archive: null
batch_size: 65536
