defaults: [cora]
