# NeMo's 22 kHz audio codec and its recipe. It needs a GPU and days.
model:
  sample_rate: 22050
  samples_per_frame: 256
  audio_encoder: {_target_: HiFiGANEncoder, encoded_dim: 32, base_channels: 48}
  vector_quantizer: {_target_: GroupFiniteScalarQuantizer, num_groups: 8, num_levels_per_group: [8, 5, 5, 5]}
  audio_decoder:
    {_target_: HiFiGANDecoder, input_dim: 32, base_channels: 768, activation: half_snake, output_activation: clamp}
data: {clips: 16, clip_seconds: 0.372}
loss: {resolutions: [], mel_l1: 10, stft: 10}
adversarial:
  periods: [2, 3, 5, 7, 11]
  fft_sizes: [512, 1024]
  bands: [0, 0.1, 0.25, 0.5, 0.75, 1]
  update_every: 2
optimiser: {kind: adam, betas: [0.8, 0.99], clip_norm: 1000}
