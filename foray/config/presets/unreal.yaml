# a3c with pixel control, reward prediction and value replay (Jaderberg et al. 2017)
preset: a3c
tasks: {pixel_control: 0.025, reward_prediction: 1, value_replay: 0.5}
