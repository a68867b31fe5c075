# With --init: all of any model, gently, on your own audio. The result has a vocabulary of its own.
data: {clips: 8, clip_seconds: 1.28}
adversarial: {fft_sizes: [256, 512, 1024], compressed: true, feature_form: relative, weight: 0.5, start_step: 200}
