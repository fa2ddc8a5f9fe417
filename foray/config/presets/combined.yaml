# Extrinsic reward, multi-step curiosity and surprise pursuit together
preset: surprise
curiosity: {encoder: small, width: 256}
learner: {intrinsic_weight: 0.1, intrinsic_half_life: 250_000}
tasks: {pixel_control: 0.005}
