# The synthetic shop. Nothing here needs a download.
image_encoder: pixels
text_encoder: words
audio_encoder: spectrum
train_batch_size: 512
learning_rate: 0.003
epochs: 60
stopping_step: 10

models:
  UGT:
    start: scratch
    transformer_size: 32
    n_heads: 2
    image_size: 32
    patch_size: 8
  DiffMM:
    denoiser_size: 64
  UniSRec:
    embedding_size: 32
    n_experts: 4
    inner_size: 64
  MoRec:
    embedding_size: 32
    start: scratch
    trainable_tower_layers: 0
    transformer_size: 32
    transformer_layers: 1
    image_size: 32
    patch_size: 8
  TTHM:
    hidden_size: 32
    patch_size: 8
    block_count: 1
    n_heads: 4
