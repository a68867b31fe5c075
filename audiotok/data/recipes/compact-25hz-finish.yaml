# The last stage of compact-25hz, with --init. It takes the buzz out of the decoder; the tokens stay.
freeze_encoder: true
data: {clips: 24, clip_seconds: 1.28, shares: {speech/Voice-Age: 0.55, music: 0.02, sound: 0.01}, mixed: 0.02, silenced: 0.03, sped: 0.5, tones: 0.06}
loss: {magnitude: 25, mel: 0.8, complex: 4, envelope: 60, level: 15, disturbance: 2.4, texture: 650, volume: 4}
adversarial: {fft_sizes: [256, 1024], width: 12, compressed: true, clips: 3, weight: 0.5, feature_form: relative, feature_weight: 1.0, learning_rate: 2.0e-3, start_step: 60}
optimiser: {learning_rate: 2.0e-4, decay_share: 0.8, warmup_steps: 10}
saved_precision: float16
seed: 5
