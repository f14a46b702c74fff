embedding_size: 64
train_batch_size: 1024
content_map: leaky
residual_weight: 0.5
contrast: pairs
contrastive_weight: 0.01
temperature: 0.5
contrast_sample_size: ~
reg_weight: 1.0e-5
denoiser_size: 1000                  # slow on a CPU: see docs/models.md
injection_weight: 0.1
generated_k: 1
edge_dropout: 0.5
wide_map_interval: 10
