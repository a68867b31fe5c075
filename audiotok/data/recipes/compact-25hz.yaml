# The first stage of compact-25hz, with --init compact. Its batches are sized for a GPU.
model:
  joined_frames: 3
  joined_blocks: 3
  encoder_blocks: 4
  decoder_blocks: 4
  codebooks: 8
  levels: [4, 4, 4, 4, 4, 4]
  pad_mode: reflect
data:
  clips: 256
  clip_seconds: 1.92
  # The built-in models' mix. As a ready config, it applies only if DATA has all of these folders.
  shares: {speech/Voice-Age: 0.3, music: 0.06, sound: 0.02}
  quiet: 0.2
  sped: 0.5
  tones: 0.025
loss: {magnitude: 25, mel: 0.8, complex: 4, envelope: 4, level: 15}
codebook_dropout: 0.2
optimiser: {learning_rate: 2.0e-3, decay_share: 0.9, warmup_steps: 100}
saved_precision: float16
validate_every: 4000
