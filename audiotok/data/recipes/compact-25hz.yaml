# The first stage of compact-25hz, with --init compact.
model:
  joined_frames: 3
  joined_blocks: 2
  joined_hidden: 384
  codebooks: 8
  levels: [4, 4, 4, 4, 4, 4]
  pad_mode: reflect
data:
  clips: 48
  clip_seconds: 1.28
  # The built-in models' mix. As a ready config, it applies only if DATA has all of these folders.
  shares: {speech/Voice-Age: 0.4, music: 0.03, sound: 0.01}
  mixed: 0.02
  silenced: 0.03
  sped: 0.5
  tones: 0.03
loss: {magnitude: 25, mel: 0.8, complex: 4, envelope: 8, level: 18, disturbance: 2, texture: 150}
codebook_dropout: 0
optimiser: {learning_rate: 1.3e-3, decay_share: 0.85, warmup_steps: 20}
saved_precision: float16
save_every_seconds: 120
