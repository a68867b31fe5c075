# The last stage of compact-25hz, with --init. It takes the buzz out of the decoder; the tokens stay.
freeze_encoder: true
data:
  clips: 16
  clip_seconds: 1.28
  # The built-in models' mix. As a ready config, it applies only if DATA has all of these folders.
  shares: {speech/Voice-Age: 0.4, music: 0.03, sound: 0.01}
  mixed: 0.02
  silenced: 0.03
  sped: 0.5
  tones: 0.03
loss: {magnitude: 25, mel: 0.8, complex: 4, envelope: 12, level: 18, disturbance: 2, texture: 600}
adversarial:
  fft_sizes: [256, 1024]
  width: 12
  compressed: true
  clips: 3
  weight: 0.6
  feature_form: relative
  feature_weight: 1.2
  learning_rate: 2.0e-3
  start_step: 60
codebook_dropout: 0
optimiser: {learning_rate: 4.0e-4, decay_share: 0.7}
saved_precision: float16
seed: 1
