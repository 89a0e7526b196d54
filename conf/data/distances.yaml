_target_: deepergcn.data.datasets.distances.Distances
root: ${oc.env:DEEPERGCN_DATA,data}
hops: 5  # the largest distance, and so the number of classes minus one
trees: 80
