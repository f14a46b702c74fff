embedding_size: 64
learning_rate: 0.01
latent_size: 128
dropout: 0.1
kl_weight: 0.1                       # beta
candidate_count: 1                   # negatives a pair, of which the hardest is used; more can make the vectors collapse
trainable_tables: true               # false leaves the user and ID tables at their random start, as the references do
