# With --init: only the decoder learns, so tokens that you already have decode with the result.
freeze_encoder: true
data: {clips: 8, clip_seconds: 1.28}
adversarial: {fft_sizes: [256, 512, 1024], compressed: true, feature_form: relative, weight: 0.5, start_step: 200}
