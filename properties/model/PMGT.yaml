embedding_size: 64
reg_weight: 0.001

# Pre-training, done before the first epoch
min_shared_count: 2                  # the paper's 3 leaves most of a sparse catalogue alone
context_size: 5
n_layers: 3
diversity_share: 0.5
pretrain_epochs: 10
pretrain_batch_size: 256
pretrain_learning_rate: 0.001
