embedding_size: 64
train_batch_size: 1024
dropout: 0.2
content_weight: 0.55
vector_reg_weight: 1.0e-5
content_reg_weight: 1.0e-5
adversarial_weight: 1.0e-4
critic_size: ~                       # slow on a CPU: see docs/models.md
critic_batch_size: ~
learner: adamw
learning_rate: 5.5e-4
weight_decay: 0.01
wide_map_interval: 10
