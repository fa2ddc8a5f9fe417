# The multi-step paper as written: policy on frozen random features, imagined actions
preset: burda
agent: {encoder: features}
curiosity: {weights: [1, 0.2], actions: imagined, distance: norm}
