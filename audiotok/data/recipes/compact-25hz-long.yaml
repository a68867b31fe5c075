# The second stage of compact-25hz, with --init.
data: {clips: 48, clip_seconds: 1.28, shares: {speech/Voice-Age: 0.55, music: 0.02, sound: 0.01}, mixed: 0.02, silenced: 0.03, sped: 0.5, tones: 0.06}
loss: {magnitude: 25, mel: 0.8, complex: 4, envelope: 52, level: 15, disturbance: 2.1, texture: 380, volume: 4}
optimiser: {learning_rate: 3.8e-4, decay_share: 0.95, warmup_steps: 5}
saved_precision: float16
save_every_seconds: 180
validate_every: 250
seed: 4
