# unreal with next-frame prediction and the surprise Q-loss
preset: unreal
tasks: {prediction: 1, surprise: 1}
