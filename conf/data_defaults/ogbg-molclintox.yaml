defaults: [smiles]
