# EnCodec at 24 kHz, with a recipe for SEANet and RVQ models. It needs a GPU and days.
model: {model_type: encodec}
data: {clips: 16, clip_seconds: 1}
loss:
  resolutions: []
  log_resolutions: [[64, 16, 10], [128, 32, 20], [256, 64, 40], [512, 128, 64], [1024, 256, 64], [2048, 512, 64]]
  mel_l1: 1
  mel_l2: 1
  mel_guard: 1.0e-5
  time: 0.1
  commitment: 1
adversarial: {form: hinge, feature_form: relative, learning_rate: 3.0e-4}
optimiser: {kind: adam, learning_rate: 3.0e-4, betas: [0.5, 0.9], clip_norm: 1000}
