# The last stage of compact-25hz, with --init. Discriminators take the buzz out of the decoder; the tokens stay.
freeze_encoder: true
data:
  clips: 128
  # The built-in models' mix. As a ready config, it applies only if DATA has all of these folders.
  shares: {speech/Voice-Age: 0.3, music: 0.06, sound: 0.02}
  quiet: 0.2
  sped: 0.5
  tones: 0.025
loss: {magnitude: 25, mel: 0.8, complex: 4, envelope: 6, level: 15}
adversarial:
  fft_sizes: [256, 1024]
  width: 32
  compressed: true
  clips: 32
  weight: 0.3
  feature_form: relative
  feature_weight: 0.6
  learning_rate: 1.0e-3
  start_step: 200
codebook_dropout: 0.2
optimiser: {learning_rate: 4.0e-4, decay_share: 0.7}
saved_precision: float16
validate_every: 4000
seed: 1
