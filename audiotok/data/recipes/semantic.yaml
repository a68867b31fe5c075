# The built-in model's shape, with tokens that carry more of what is said. Needs the train extra.
model: {quantizer: rvq, codebooks: 8}
data: {clips: 8, clip_seconds: 2.56}
distillation: {speech_model: facebook/wav2vec2-base-960h, layer: 6}
context: {task: next}
adversarial: {fft_sizes: [], speech_model: facebook/wav2vec2-base-960h, weight: 0.1, feature_weight: 0.1, clips: 2}
