# The built-in model, first stage. DATA has the subfolders that `shares` names; see docs/training.md.
data:
  shares: {speech/Voice-Age: 0.3, music: 0.14, sound: 0.03}
saved_precision: float16
