_target_: deepergcn.data.Synthetic
root: ${oc.env:DEEPERGCN_DATA,data}
hops: 4  # models with fewer layers are at chance
graphs: 640
dense: false
batch_size: 32
